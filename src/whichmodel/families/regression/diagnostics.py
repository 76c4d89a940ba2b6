"""The errors and diagnostics of a regression estimate."""

from collections.abc import Iterator, Sequence
from math import isfinite

import numpy as np

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.core.frequencies import average_cases
from whichmodel.distributions.base import Distribution
from whichmodel.families.regression.estimate import RegressionEstimate, Solution
from whichmodel.families.regression.joint_newton import PRIOR_SD
from whichmodel.families.regression.newton import is_plain_glm
from whichmodel.families.regression.outcome import Outcome

_LIMIT_PREDICTOR = 15.0

SEPARATED_FIT = Diagnostic(
    "separation",
    "The predictors fix the outcome of some rows exactly, so some coefficients are infinite. "
    "The log-likelihood is its supremum, and the theory behind AIC and BIC does not hold.",
)
ZERO_MEAN_FIT = Diagnostic(
    "separation",
    "The maximum gives some rows a mean of zero, the least that is valid, so the theory behind AIC "
    "and BIC does not hold. The log link has no such bound.",
)
SEPARATED_FOLD = Diagnostic(
    "separation",
    "A training fold was separated. Its held-out rows were scored by Firth's penalised fit.",
)
PRIOR_SENSITIVITY = Diagnostic(
    "separation",
    "Only the prior keeps the separated coefficients finite, so the Bayesian scores depend on it. "
    "Try another scale, as in prior={'coefficients': 1}.",
)
_DEGENERATE_FIT = Diagnostic(
    "not_converged",
    "The likelihood is unbounded: the model reproduces some outcomes exactly, and their spread "
    "tends to zero. Check for many tied outcomes, such as counts, or a level of the dispersion "
    "formula with too few rows.",
)


def describe_separated_fold(distribution: Distribution) -> Diagnostic:
    """State the rule that gave finite scores to the held-out rows of a separated fold."""
    if is_plain_glm(distribution):
        return SEPARATED_FOLD
    return Diagnostic(
        "separation",
        "A training fold had infinite coefficients. Its held-out rows were scored under a normal "
        f"prior with standard deviation {PRIOR_SD} on the standardised coefficients.",
    )


def validate_estimate(estimate: RegressionEstimate, outcome: Outcome, n_columns: int) -> None:
    """Raise `InputError` if the model is overparameterised, or its likelihood is unbounded.

    `n_columns` counts the design's columns, including aliased ones.
    """
    n_rows, n_nominal_params = (
        estimate.response.n_cases,
        n_columns + sum(map(len, estimate.auxiliary_coefficients)),
    )
    if estimate.unpenalised_rank == n_rows and n_nominal_params > n_rows:
        raise InputError(
            f"The model has more parameters ({n_nominal_params:,}) than the data have rows "
            f"({n_rows:,}).",
            hint="Remove terms, or merge categories.",
        )
    if reproduces_outcome(estimate, estimate.distribution):
        raise InputError(
            f"The model reproduces {outcome.node.text} exactly, so the likelihood is unbounded.",
            hint="Check for a constant outcome, or a predictor computed from the outcome.",
        )


def reproduces_outcome(solution: Solution, distribution: Distribution) -> bool:
    """Return whether a constant dispersion is zero because every residual is."""
    if is_plain_glm(distribution):
        return not all(map(isfinite, solution.get_auxiliary()))
    # Tied outcomes can make these likelihoods unbounded without an exact fit.
    can_spike = not distribution.is_unimodal or distribution.measure == "mixed"
    is_constant = all(len(values) == 1 for values in solution.auxiliary_coefficients)
    return solution.is_degenerate and is_constant and not can_spike


def _iterate_limit_diagnostics(estimate: RegressionEstimate) -> Iterator[Diagnostic]:
    """Describe the parameters that are infinite on the link scale, in all rows or in some."""
    distribution = estimate.distribution
    for index in estimate.boundary_indices:
        limit = distribution.parameters[index].limit
        assert limit is not None
        yield Diagnostic("boundary", limit.message)
    indices = () if distribution.is_categorical else estimate.divergent_indices
    for index in filter(None, indices):
        yield from _describe_divergence(estimate, index)
    if not estimate.separated or (indices and 0 not in indices):
        return
    if any(estimate.auxiliary_matrices[index - 1] is None for index in indices if index):
        yield Diagnostic("separation", "Some coefficients of the mean are infinite at that limit.")
    else:
        yield SEPARATED_FIT if distribution.is_unconstrained else ZERO_MEAN_FIT


def _describe_divergence(estimate: RegressionEstimate, index: int) -> Iterator[Diagnostic]:
    """Describe the auxiliary predictor `index`, which has no finite estimate."""
    parameter = estimate.distribution.parameters[index]
    option, limit = parameter.option, parameter.limit
    subject = parameter.name if option in (None, "dispersion") else "the probability of zero"
    if estimate.auxiliary_matrices[index - 1] is None:
        message = f"The estimate of {subject} is at an end of its range."
        yield Diagnostic("boundary", message)
        return
    yield Diagnostic(
        "separation",
        f"Some coefficients of the {option} formula are infinite. The log-likelihood is its "
        f"supremum, and the theory behind AIC and BIC does not hold. Try fewer terms in {option}.",
    )
    if limit is not None:
        is_at_limit = np.sign(limit.predictor) * estimate.auxiliary[index - 1] > _LIMIT_PREDICTOR
        if row_count := np.count_nonzero(is_at_limit):
            rows = format_count(int(row_count), "row")
            value = f"{limit.value:g}" if isfinite(limit.value) else "infinite"
            yield Diagnostic("boundary", f"The {option} formula makes {subject} {value} in {rows}.")


def collect_diagnostics(
    estimate: RegressionEstimate, outcome: Outcome, aliased_names: Sequence[str]
) -> tuple[Diagnostic, ...]:
    """Return the diagnostics of `estimate`, given the labels of its aliased columns."""
    distribution = estimate.distribution
    diagnostics: list[Diagnostic] = []
    if estimate.smooths is not None:
        aliased_names = [*aliased_names, *estimate.smooths.list_aliased_labels()]
        diagnostics += estimate.smooths.iterate_diagnostics()
    if aliased_names:
        message = (
            f"The parameter count leaves out {format_count(len(aliased_names), 'column')} that the "
            f"others determine: {format_list(aliased_names)}."
        )
        diagnostics.append(Diagnostic("rank_deficient", message))
    if estimate.separated or estimate.boundary_indices:
        diagnostics += _iterate_limit_diagnostics(estimate)
    if estimate.is_degenerate:
        diagnostics.append(_DEGENERATE_FIT)
    elif not estimate.converged:
        message = f"The fit with the {distribution.link.name} link did not converge."
        diagnostics.append(Diagnostic("not_converged", message))
    if outcome.transformation is not None and outcome.node.kind != "name":
        response = estimate.response
        log_jacobian = average_cases(response.log_jacobian, response.frequencies) * response.n_cases
        message = (
            f"The scores are on the scale of {outcome.transformation.column}: the Jacobian of "
            f"{outcome.node.text} adds {log_jacobian:.3f} to the "
            "log-likelihood."
        )
        diagnostics.append(Diagnostic("jacobian", message))
    return tuple(diagnostics)
