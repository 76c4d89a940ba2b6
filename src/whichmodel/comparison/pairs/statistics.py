"""The values that the tests of a pair produce."""

from collections.abc import Mapping
from dataclasses import dataclass

from whichmodel.comparison.relation import Relation


@dataclass(frozen=True, repr=False)
class PairStatistics:
    """The relation between two models, and their tests. A test that is not valid is None.

    Attributes:
        a: The name of the first model.
        b: The name of the second.
        relation: "equivalent", "nested", "overlapping", "non-nested" or "unknown".
        larger: The model with more parameters; `b` if they have the same number.
        extra_params: The difference in parameter counts.
        gain: The larger model's log-likelihood minus the smaller one's.
        demanded: By information criterion, the gain above which it prefers the larger model.
        note: Why a test is missing, or what it assumes.
        p_lrt: Nested: the test of the smaller model. It keeps its size at small n and under
            misspecification.
        lrt_method: The test behind `p_lrt`: "exact F", "corrected chi-square", "boundary mixture"
            or "robust F".
        p_chisq: Nested: the textbook test of twice the gain, with no correction.
        p_f: Nested Gaussian regressions: the F test of an analysis of variance.
        scale: Nested: the divisor of twice the gain in Satorra and Bentler's scaled test.
        p_scaled: Nested: the p-value of that test.
        p_bootstrap: Nested, if `replicates` was given. It is valid for a surplus factor or class.
        omega2: The variance, over rows, of the difference in log density.
        p_distinguishable: The test that the two models give every row the same density.
        z: Not nested: Vuong's unadjusted statistic, which is positive if `a` fits better.
        ci_aic: Not nested: a 95% interval for the AIC of `a` minus that of `b`.
        ci_bic: The same interval for BIC.
        p_closer: Not nested: the test that both are equally close to the truth. It keeps its size
            at small n.
        closer: The model that the test behind `p_closer` favours.
        loss: The held-out criterion, if the pair is compared by that and by no in-sample test.
        loss_difference: The held-out score of `a` minus that of `b`.
        loss_se: Its paired standard error.
        p_dm: The two-sided Diebold-Mariano test of that difference.
        p_cw: Nested, under walk-forward folds: the one-sided Clark-West test of squared errors.
    """

    a: str
    b: str
    relation: Relation
    larger: str
    extra_params: float
    gain: float
    demanded: Mapping[str, float]
    note: str = ""
    p_lrt: float | None = None
    lrt_method: str | None = None
    p_chisq: float | None = None
    p_f: float | None = None
    scale: float | None = None
    p_scaled: float | None = None
    p_bootstrap: float | None = None
    omega2: float | None = None
    p_distinguishable: float | None = None
    z: float | None = None
    ci_aic: tuple[float, float] | None = None
    ci_bic: tuple[float, float] | None = None
    p_closer: float | None = None
    closer: str | None = None
    loss: str | None = None
    loss_difference: float | None = None
    loss_se: float | None = None
    p_dm: float | None = None
    p_cw: float | None = None

    @property
    def smaller(self) -> str:
        """The model that is not `larger`."""
        return self.a if self.larger == self.b else self.b
