"""Find the larger models that contain a model and predict better than it.

Determining containment can take several fits, and there can be thousands of rivals. So rivals are
first screened by their likelihood ratio, and each pair is classified at most once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.comparison.likelihood_ratio import LikelihoodRatioTest, compute_chi_square_tail
from whichmodel.comparison.nested_errors import select_nested_estimator
from whichmodel.comparison.paired_errors import PairedErrorEstimator
from whichmodel.comparison.row_differences import RowDifferences
from whichmodel.core.capabilities.exclusion import HasExclusionReason
from whichmodel.core.capabilities.nesting import Restricts
from whichmodel.core.model import Fit, RowFit


@dataclass(frozen=True, eq=False)
class NestedRivals:
    """The tests of regularly nested pairs among `fits`, which all criteria share."""

    fits: Mapping[str, Fit]
    error_estimator: PairedErrorEstimator
    _tests: dict[tuple[str, str], LikelihoodRatioTest | None] = field(default_factory=dict)

    @cached_property
    def _testable_fits(self) -> dict[str, Fit]:
        """The likelihood ratio of a model that a search selected has no known distribution."""
        return {
            name: fit
            for name, fit in self.fits.items()
            if isinstance(fit, RowFit)
            and isinstance(fit, Restricts)
            and not (isinstance(fit, HasExclusionReason) and fit.get_exclusion_reason(False))
        }

    def tabulate_fits(self, names: Sequence[str]) -> FloatArray:
        """Return the log-likelihoods and parameter counts, shape (2, model); NaN if untestable."""
        fits = (self._testable_fits.get(name) for name in names)
        rows = [(np.nan, np.nan) if fit is None else (fit.loglik, fit.n_params) for fit in fits]
        return np.array(rows, dtype=float).T

    def get_test(self, smaller: str, larger: str) -> LikelihoodRatioTest | None:
        """Return the test of the pair, or None unless `smaller` is regularly nested in `larger`."""
        if (smaller, larger) not in self._tests:
            self._tests[smaller, larger] = self._build_test(smaller, larger)
        return self._tests[smaller, larger]

    def _build_test(self, smaller: str, larger: str) -> LikelihoodRatioTest | None:
        small, large = self._testable_fits.get(smaller), self._testable_fits.get(larger)
        if small is None or large is None or large.n_params <= small.n_params:
            return None
        assert isinstance(small, RowFit) and isinstance(large, RowFit)
        assert isinstance(large, Restricts)
        if not large.contains(small) or (restriction := large.get_restriction(small)) is None:
            return None
        rows = RowDifferences(large, small, select_nested_estimator(large, self.error_estimator))
        return LikelihoodRatioTest(small, large, restriction, rows)


def screen_rivals(table: FloatArray, index: int, max_count: int) -> list[tuple[int, float]]:
    """Return the most promising larger models among the columns of `table` before `index`.

    `table` is from `tabulate_fits`. Each item has a rival's column and the p-value that the pair
    would have if it were nested and both models' assumptions held, which no correction lowers.
    """
    gains, extra_params = table[:, :index] - table[:, [index]]
    columns = np.flatnonzero((extra_params > 0) & (gains > extra_params))
    ratios, df = 2 * gains[columns], extra_params[columns]
    strongest = np.argsort(np.sqrt(2 * df) - np.sqrt(ratios), kind="stable")[:max_count]
    return [(int(columns[i]), compute_chi_square_tail(ratios[i], df[i], df[i])) for i in strongest]
