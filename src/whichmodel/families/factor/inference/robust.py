"""Fit indices that allow for non-normal data, as under lavaan's MLR.

The chi-square is divided by the scaling factor of Yuan and Bentler (2000), in the form that Mplus
uses. CFI, TLI and RMSEA estimate the same population values as the ML ones (Brosseau-Liard,
Savalei and Li 2012; Brosseau-Liard and Savalei 2014). With missing values, they estimate what
complete data would give (Zhang and Savalei 2023). They are lavaan's `.robust`, not its `.scaled`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from whichmodel.base.arrays import FloatArray, IntArray
from whichmodel.base.errors import UnavailableError
from whichmodel.families.factor.data.observations import Observations
from whichmodel.families.factor.data.sample import Sample
from whichmodel.families.factor.estimation.curvature import Curvature
from whichmodel.families.factor.estimation.estimate import FactorEstimate
from whichmodel.families.factor.estimation.likelihood import Deviance
from whichmodel.families.factor.inference import indices
from whichmodel.families.factor.inference.parameters import invert_information
from whichmodel.families.factor.specification.layout import (
    build_baseline_layout,
    build_saturated_layout,
)
from whichmodel.families.factor.specification.structure import Structure

# With missing values the saturated model's full information is needed, and it grows as p^4.
_MAX_INCOMPLETE_VARIABLES = 60


class _SaturatedSandwich(NamedTuple):
    """The matrices of one group's saturated model, when values are missing."""

    information: FloatArray
    inverse_information: FloatArray
    complete_information: FloatArray
    score_products: FloatArray

    @property
    def trace(self) -> float:
        return float(np.vdot(self.inverse_information, self.score_products))


def compute_robust_indices(
    estimate: FactorEstimate, ml_indices: Mapping[str, float]
) -> dict[str, float]:
    """Return the robust version of `ml_indices`, with the chi-square's `scaling` factor."""
    observations = estimate.observations
    df, n_per_group = int(ml_indices["df"]), observations.n / len(observations.samples)
    if not observations.has_rows:
        raise UnavailableError("Robust indices need rows of data, not a covariance matrix.")
    if not df:
        return {**ml_indices, "scaling": 1.0}
    predictors = estimate.layout.predictors
    baseline_chisq, baseline_df = indices.compute_baseline_test(observations, predictors)
    baseline = _build_baseline_model(observations, predictors)
    model = _RestrictedModel(
        observations, estimate.structure, estimate.theta, estimate.identified_indices
    )
    groups, sandwiches = range(len(observations.samples)), []
    if observations.has_missing:
        sandwiches = [_build_saturated_sandwich(observations, group) for group in groups]
        saturated_trace = sum(sandwich.trace for sandwich in sandwiches)
    else:
        saturated_trace = sum(_compute_complete_trace(observations, group) for group in groups)
    expected_chisq = saturated_trace - model.compute_trace()
    baseline_expected_chisq = saturated_trace - baseline.compute_trace()
    chisq, scaling = ml_indices["chisq"], expected_chisq / df
    if not scaling > 0:
        raise UnavailableError(
            "There are no robust indices, because the scaling factor is not positive here.",
            hint="This happens at a singular or boundary estimate, and in small samples.",
        )
    p_value = indices.compute_fit_tests(chisq / scaling, df, n_per_group)["pvalue"]
    scaled_test = {"chisq": chisq / scaling, "df": df, "pvalue": p_value, "scaling": scaling}
    if observations.has_missing:
        chisq, expected_chisq = model.compute_complete_data_test(sandwiches)
        baseline_chisq, baseline_expected_chisq = baseline.compute_complete_data_test(sandwiches)
    noncentrality = chisq - expected_chisq
    baseline_noncentrality = baseline_chisq - baseline_expected_chisq
    rmsea_tests = indices.compute_fit_tests(
        chisq * df / expected_chisq, df, n_per_group, expected_chisq / df
    )
    return {
        **ml_indices,
        **rmsea_tests,
        "cfi": indices.compute_cfi(noncentrality, baseline_noncentrality),
        "tli": indices.compute_tli(noncentrality, df, baseline_noncentrality, baseline_df),
        "rmsea": indices.compute_rmsea(noncentrality, df, n_per_group),
        **scaled_test,
    }


def _build_baseline_model(
    observations: Observations, predictors: tuple[str, ...]
) -> _RestrictedModel:
    zero_means, samples = observations.zero_means, observations.samples
    layout = build_baseline_layout(observations.names, predictors, not zero_means)
    layout = layout.repeat_for_groups(len(samples))
    is_predictor = np.isin(observations.names, predictors)
    thetas = [indices.estimate_baseline(sample, is_predictor, zero_means)[1] for sample in samples]
    structure = Structure(layout, observations.shift, observations.scale)
    return _RestrictedModel(
        observations, structure, np.concatenate(thetas), np.arange(layout.n_free)
    )


def _compute_complete_trace(observations: Observations, group: int) -> float:
    """Return the trace of the saturated sandwich of complete rows, from Mardia's kurtosis."""
    rows, p = observations.samples[group].rows, len(observations.names)
    assert rows is not None
    precision = np.linalg.inv(observations.saturated_estimates[group].moments)
    squared_distances = ((rows @ precision) * rows).sum(axis=1) - 1
    return (float(np.mean(squared_distances**2)) + (-p if observations.zero_means else p)) / 2


def _build_saturated_sandwich(observations: Observations, group: int) -> _SaturatedSandwich:
    sample = observations.samples[group]
    if sample.p > _MAX_INCOMPLETE_VARIABLES or observations.coverage is not None:
        raise UnavailableError(
            f"With missing values, robust indices need {_MAX_INCOMPLETE_VARIABLES} variables "
            "or fewer, and each pair of them in some row."
        )
    layout = build_saturated_layout(observations.names, not observations.zero_means)
    theta = observations.saturated_estimates[group].to_parameters(layout.n_free)
    point = Deviance(Structure.from_layout(layout), [sample], theta)
    information = point.compute_curvature(Curvature.EXACT) * (sample.n / 2)
    return _SaturatedSandwich(
        information,
        invert_information(information),
        point.compute_curvature(Curvature.FISHER) * (sample.n / 2),
        point.sum_score_products(),
    )


class _RestrictedModel:
    """The fitted or the baseline model, at its estimate `theta`."""

    def __init__(
        self,
        observations: Observations,
        structure: Structure,
        theta: FloatArray,
        identified_indices: IntArray,
    ) -> None:
        self.observations, self.structure, self.theta = observations, structure, theta
        self.identified_indices = identified_indices
        self.point = Deviance(structure, observations.samples, theta)

    def compute_trace(self) -> float:
        """Return the sandwich's trace. A variance on its bound adds 1, as for normal data."""
        identified, n = self.identified_indices, self.observations.n
        interior = identified[(self.theta > self.structure.lower_bounds)[identified]]
        block = np.ix_(interior, interior)
        information = self.point.compute_curvature(Curvature.EXACT)[block] * n / 2
        trace = np.vdot(invert_information(information), self.point.sum_score_products()[block])
        return float(trace) + len(identified) - len(interior)

    def compute_complete_data_test(
        self, sandwiches: Sequence[_SaturatedSandwich]
    ) -> tuple[float, float]:
        """Return the chi-square against the EM moments, and its expectation under a true model."""
        observations, complete_samples, saturated_deviances = self.observations, [], []
        for sample, saturated in zip(
            observations.samples, observations.saturated_estimates, strict=True
        ):
            complete_samples.append(Sample.from_moments(saturated.moments, sample.n))
            log_det = np.linalg.slogdet(saturated.moments)[1]
            saturated_deviances.append(sample.n * (log_det + sample.p))
        deviance = Deviance(self.structure, complete_samples, self.theta).value * observations.n
        information, inverse, complete_information, score_products = (
            block_diag(*matrices) for matrices in zip(*sandwiches, strict=True)
        )
        jacobian = self._compute_moment_jacobian()
        model_inverse = invert_information(jacobian.T @ information @ jacobian)
        residual = inverse - jacobian @ model_inverse @ jacobian.T
        expected_chisq = np.vdot(complete_information @ residual, residual @ score_products)
        return float(deviance - sum(saturated_deviances)), float(expected_chisq)

    def _compute_moment_jacobian(self) -> FloatArray:
        """Differentiate the covariances and means, in the saturated model's parameter order."""
        p, parts = self.structure.layout.p, []
        rows, cols = np.triu_indices(p + 1)
        is_product, is_mean = cols < p, (cols == p) & (rows < p)
        i, j = rows[is_product], cols[is_product]
        stacked = self.structure.compute_jacobian(self.theta)[:, self.identified_indices]
        by_group = np.split(stacked, len(self.observations.samples))
        for group, jacobian in zip(self.point.groups, by_group, strict=True):
            mean, of_mean = group.implied.moments[p, :p, None], jacobian[is_mean]
            parts.append(jacobian[is_product] - mean[i] * of_mean[j] - mean[j] * of_mean[i])
            if not self.observations.zero_means:
                parts.append(of_mean)
        return np.concatenate(parts)
