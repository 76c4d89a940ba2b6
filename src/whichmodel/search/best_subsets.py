"""`best_subsets`: the best regressions of each size, as candidates for `compare`."""

from collections.abc import Iterable
from typing import Unpack

from whichmodel.base import limits
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.validation import validate_integer
from whichmodel.comparison.common_rows import select_common_rows
from whichmodel.core.table.dataset import DataSource
from whichmodel.families.regression.candidate import Regression
from whichmodel.families.regression.search.candidate import select_regressions
from whichmodel.families.regression.search.pool import TermPool
from whichmodel.families.regression.specification import RegressionOptions
from whichmodel.formulas.lags import split_lag_name
from whichmodel.reading.tables import load_rows


def best_subsets(
    formula: str,
    data: DataSource,
    keep: int = 1,
    max_size: int | None = None,
    *,
    force: str | Iterable[str] = (),
    n_jobs: int | None = None,
    **options: Unpack[RegressionOptions],
) -> dict[str, Regression]:
    """Find the regressions of each size that have the highest likelihood. The search is exact.

    A model's size is the number of its coefficients beyond the intercept and the forced terms.
    `compare` cross-validates these models by repeating the search in each training fold. Their
    other scores are post-selection, and are excluded from the verdict.

    Args:
        formula: The full model. A term enters with all its columns, and only with its margins.
        data: A table or a path. Rows with a missing value in a column of the full model are
            dropped.
        keep: The number of models of each size.
        max_size: The largest size to search. None searches every size that leaves a residual
            degree of freedom.
        force: One term or several that every model has, together with their margins.
        n_jobs: The number of worker processes for a GLM search, as for `compare`.
        **options: Arguments of `Regression`, such as `family`.

    Returns:
        The models in order of size, named "size 0", "size 1" and so on. The second-best model of
        size 3 is named "size 3 #2".

    Raises:
        InputError: An argument or the data are invalid, a forced term is not in the formula, a
            categorical term's coding depends on the other terms, a subset reproduces the outcome
            exactly, or the search is too large. A Gaussian search allows 50 free terms if there
            are at least 5 more rows than columns, and otherwise 100,000,000 subsets. Other
            families allow 20,000 subsets.
    """
    validate_integer(keep, "keep")
    pool, _ = load_term_pool(Regression(formula, **options), data, force, max_size)
    subset_counts = pool.count_subsets(pool.resolve_max_size(max_size))
    n_models = sum(min(keep, count) for count in subset_counts)
    limits.check_size_limit(
        n_models, limits.CANDIDATES, "models to keep", "Lower keep, or use wm.all_subsets."
    )
    return select_regressions(pool, keep, max_size, n_jobs)


def load_term_pool(
    full_model: Regression, data: DataSource, force: str | Iterable[str], max_size: int | None
) -> tuple[TermPool, tuple[Diagnostic, ...]]:
    """Validate `max_size`, and build the pool of `full_model` on the complete rows of `data`.

    The returned diagnostics report the rows that were dropped.
    """
    if max_size is not None:
        validate_integer(max_size, "max_size", minimum=0)
    dataset = load_rows(data, "A search", full_model.needs.columns)
    for name in full_model.needs.columns:
        if split_lag_name(name) and name not in dataset.names:
            raise InputError(
                f"A subset search has no `time` or `groups`, so it cannot compute {name}.",
                hint="Add the lagged values as a column, or give the formulas to `compare`.",
            )
    full_model = full_model.resolve_columns(dataset, ())
    dataset, diagnostics = select_common_rows(dataset, {"full model": full_model.needs}, None, {})
    forced_names = [force] if isinstance(force, str) else list(force or ())
    return TermPool.from_model(full_model, dataset, forced_names), diagnostics
