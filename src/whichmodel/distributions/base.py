"""The interface of a response distribution.

To add a distribution, subclass `Distribution` (or `PositiveMeanDistribution`, `CountDistribution`
or `JointDistribution`) and add an entry to `registry.DISTRIBUTIONS`. No other module tests a
distribution's name or class, so every behaviour that differs between them is declared here.

Densities are computed from linear predictors, never from a rounded mean, so that tails keep their
precision. `eta` is the predictor of the first parameter, and `auxiliary` holds those of the others.
Rows lie on the last axis. Leading axes, such as posterior draws or quadrature nodes, broadcast.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.frequencies import average_cases, sum_cases
from whichmodel.core.model import Measure
from whichmodel.core.table.dataset import Dataset
from whichmodel.distributions.derivatives import JointDerivatives, approximate_joint_derivatives
from whichmodel.distributions.links import Derivatives, Link
from whichmodel.distributions.parameter import Parameter
from whichmodel.distributions.response import Auxiliary, Response, ScalarOrArray
from whichmodel.numerics.finite_differences import approximate_derivative

_LOG_DISPERSION_BOUNDS = (-25.0, 25.0)
_THIRD_DERIVATIVE_STEP = 1e-5

type Predictors = tuple[FloatArray, Auxiliary]
"""The values of `eta` and `auxiliary`."""


class DistributionTraits:
    """What a distribution declares about itself, usually as class attributes."""

    label: str
    """The name in methods text."""
    measure: Measure
    """Likelihoods of different measures are incomparable. Only a density can be transformed."""
    parameters: tuple[Parameter, ...]
    """The mean or location, then the auxiliary parameters, starting with any dispersion."""
    weight_type: Literal["precision", "trials", "frequency"] = "frequency"
    """The meaning of a weights column.

    Precisions and trials arrive in `Response.weights`. Frequencies arrive in
    `Response.frequencies`, and matter only to estimates and initial values. "trials" also enables
    outcomes with two labels and `cbind(successes, failures)`.
    """
    supports_least_squares: bool = False
    """Whether weighted least squares gives the estimate, the posterior and the F test exactly."""
    is_glm: bool = True
    """Whether any auxiliary parameter is one dispersion, which is orthogonal to the mean."""
    is_concave: bool = True
    """Whether the log density is concave in eta, if every eta is valid."""
    is_unimodal: bool = True
    """Whether the likelihood has one maximum, so that the solver's start cannot affect it."""
    is_scale_family: bool = False
    """Whether a multiple of the outcome has a distribution of the same family."""
    is_location_family: bool = False
    """Whether the outcome plus a constant has a distribution of the same family."""
    is_categorical: bool = False
    """Whether `Response.y` indexes the levels that `with_levels` receives."""
    is_ordered: bool = False
    """Whether those levels are ranked. Thresholds between them then replace the intercept."""
    has_numeric_mean: bool = True
    """Whether `compute_mean` is on the scale of the outcome's column."""
    prediction_shape: tuple[int, ...] = ()
    """The shape of one row's result of `compute_prediction`."""
    variance_slope: float | None = None
    """The slope of the dispersion's predictor in the log variance of a continuous outcome.

    With it, held-out densities allow for estimating the dispersion. None selects the plug-in.
    """
    special_case: type[Distribution] | None = None
    """The simpler distribution that results when the last parameter is at its `limit`, or is 0."""


@dataclass(frozen=True)
class Distribution(DistributionTraits, ABC):
    """A response distribution, with the link of its mean.

    A subclass sets `label`, `measure` and `parameters`, and implements `compute_log_kernel`,
    `compute_derivatives` and `sample_response`. All other members have defaults.

    Attributes:
        link: The link of the first parameter.
        has_varying_dispersion: Whether a formula models the dispersion.
    """

    link: Link
    has_varying_dispersion: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        vars(self).update(self.derive_traits())

    def derive_traits(self) -> dict[str, object]:
        """Return those attributes of `DistributionTraits` that depend on the fields."""
        return {}

    @abstractmethod
    def compute_log_kernel(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return a new array with the terms of each row's log density that depend on `eta`."""

    def compute_log_constant(self, response: Response, auxiliary: Auxiliary) -> ScalarOrArray:
        """Return the terms of each row's log density that `compute_log_kernel` omits."""
        return 0.0

    @abstractmethod
    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        """Return the first and the negated second derivative of the log density in `eta`."""

    @abstractmethod
    def sample_response(
        self,
        eta: FloatArray,
        weights: ScalarOrArray,
        auxiliary: Auxiliary,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Draw one value of `Response.y` for each entry of `eta`."""

    @cached_property
    def dispersion_name(self) -> str | None:
        """The name of the second parameter, or None if the mean is the only parameter."""
        return self.parameters[1].name if len(self.parameters) > 1 else None

    @cached_property
    def is_unconstrained(self) -> bool:
        """Whether every real eta gives a valid mean."""
        return self.link.domain == self.parameters[0].bounds

    @property
    def has_trials(self) -> bool:
        return self.weight_type == "trials"

    @property
    def simplest_type(self) -> type[Distribution]:
        """Two distributions have members in common only if they agree on this."""
        return self.special_case or type(self)

    @property
    def coefficient_key(self) -> Hashable:
        """A key that distributions share if, under one link, their coefficients mean the same."""
        dispersion = self.parameters[1].name if self.has_varying_dispersion else None
        return self.parameters[0].name, dispersion

    def get_log_scale_equivalent(self) -> Distribution | None:
        """Return the distribution of log(y), if fitting that is the better way to fit this one."""
        return None

    def with_levels(self, levels: tuple[Hashable, ...]) -> Self:
        """Return the distribution of an outcome with `levels`, if `is_categorical` is true."""
        return self

    def validate_response(
        self, values: FloatArray, weights: ScalarOrArray, name: str, data: Dataset
    ) -> FloatArray:
        """Check that the outcome lies in the support, and convert it to `Response.y`.

        Args:
            values: The outcome in each row of `data`.
            weights: An array if the model has precisions or trials, and otherwise 1.
            name: The left side of the formula, for error messages.
            data: The table, which locates an invalid row.

        Raises:
            InputError: A value lies outside the support.
        """
        return values

    def validate_sample(self, response: Response, name: str) -> None:
        """Raise `InputError` if the outcome `name` of the fitted rows cannot identify the model."""

    def compute_log_density(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return each row's log density or mass, on the scale of the untransformed outcome."""
        with np.errstate(all="ignore"):
            values = self.compute_log_kernel(eta, response, auxiliary)
            values += self.compute_log_constant(response, auxiliary) + response.log_jacobian
        # A mean outside its bounds gives NaN, and makes the outcome impossible.
        return values if self.is_unconstrained else np.where(np.isnan(values), -np.inf, values)

    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        """Differentiate the log density in every predictor, by default by finite differences."""
        return approximate_joint_derivatives(
            lambda values: self.compute_log_density(eta, response, values) - response.log_jacobian,
            lambda values: self.compute_derivatives(eta, response, values),
            auxiliary,
        )

    def compute_third_derivative(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return the third derivative of the log density in `eta`, by a central difference."""
        return -approximate_derivative(
            lambda shift: self.compute_derivatives(eta + shift, response, auxiliary)[1],
            _THIRD_DERIVATIVE_STEP * self.compute_predictor_scale(auxiliary),
        )

    def compute_mean(
        self, eta: FloatArray, weights: ScalarOrArray = 1.0, auxiliary: Auxiliary = ()
    ) -> FloatArray:
        """Return the expected value of `Response.y`."""
        return self.link.compute_mean(eta)

    def compute_prediction(
        self, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray = 1.0
    ) -> FloatArray:
        """Return the point prediction of the outcome, which is usually its mean."""
        return self.compute_mean(eta, weights, auxiliary)

    def compute_residuals(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> FloatArray:
        """Return residuals whose expected value is the same in every row."""
        return response.y - self.compute_mean(eta, response.weights, auxiliary)

    def compute_cdf(
        self, y: FloatArray, eta: FloatArray, weights: ScalarOrArray, auxiliary: Auxiliary
    ) -> FloatArray | None:
        """Return the probability of `y` or less, for `y` in the support; None if it is unknown.

        With it, simulating frequency-weighted counts draws no value for each case.
        """
        return None

    def compute_cdf_interval(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return P(Y < y) and P(Y <= y), between which a randomised quantile residual lies."""
        with np.errstate(all="ignore"):
            upper = self.compute_cdf(response.y, eta, response.weights, auxiliary)
        if upper is None or self.measure == "density":
            return None if upper is None else (upper, upper)
        masses = np.exp(self.compute_log_density(eta, response, auxiliary))
        has_mass = (response.y == 0) | (self.measure == "mass")
        return np.where(has_mass, np.maximum(upper - masses, 0), upper), upper

    def compute_initial_predictor(self, response: Response) -> FloatArray:
        """Return a finite eta near each row's own outcome, from which a solver starts."""
        return self.link.compute_predictor(response.y)

    def compute_initial_auxiliary(self, eta: FloatArray, response: Response) -> tuple[float, ...]:
        """Return interior values of the auxiliary parameters, given a rough estimate of `eta`."""
        return (0.0,) * (len(self.parameters) - 1)

    def is_degenerate(self, auxiliary: Auxiliary) -> bool:
        """Return whether `auxiliary` is so extreme that the density is a row of spikes."""
        return False

    def estimate_dispersion(self, eta: FloatArray, response: Response, initial: float) -> float:
        """Return the maximum-likelihood dispersion of a GLM with `eta` fixed, on the link scale.

        The default is a derivative-free search, which ignores `initial`.
        """
        from scipy.optimize import minimize_scalar  # Slow to import, and rarely needed.

        def compute_loss(dispersion: float) -> float:
            log_density = self.compute_log_density(eta, response, (dispersion,))
            return -sum_cases(log_density, response.frequencies)

        result = minimize_scalar(
            compute_loss, bounds=_LOG_DISPERSION_BOUNDS, options={"xatol": 1e-8}
        )
        return float(result.x)

    def convert_predictors(
        self, other: Distribution, eta: FloatArray, auxiliary: Auxiliary, weights: ScalarOrArray
    ) -> Predictors | None:
        """Return the predictors that give the distribution that `other` has at the arguments.

        The result is None if this family does not include that of `other`.
        """
        if type(other) is self.special_case:
            limit = self.parameters[-1].limit
            auxiliary = (*auxiliary, 0.0 if limit is None else limit.predictor)
        elif type(other) is not type(self):
            return None
        if other.link != self.link:
            eta = self.link.compute_predictor(other.link.compute_mean(eta))
        return eta, auxiliary

    def contains_distribution(self, other: Distribution) -> bool:
        """Return whether this family includes the family of `other`, ignoring the predictors."""
        eta = other.link.compute_predictor(np.full(1, 0.5))
        auxiliary = (0.0,) * (len(other.parameters) - 1)
        return self.convert_predictors(other, eta, auxiliary, 1.0) is not None

    def compute_cumulants(
        self, eta: FloatArray, response: Response
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return each row's variance and fourth cumulant, for the overdispersion test and QAICc.

        None disables both. That suits a distribution that estimates its own dispersion, and an
        outcome that cannot show overdispersion.
        """
        return None

    def add_pseudo_observations(self, response: Response, counts: FloatArray) -> Response:
        """Add `counts` / 2 observations of each extreme outcome, for Firth's penalty."""
        return replace(response, y=response.y + counts / 2)

    def estimate_marginal_mean(self, response: Response) -> float:
        """Return the mean outcome, strictly inside its bounds. It centres the intercept's prior."""
        return average_cases(response.y, response.frequencies)

    def compute_predictor_scale(self, auxiliary: Auxiliary) -> float:
        """Return the size of a change in eta that alters the distribution substantially."""
        return 2.0


class JointDistribution(Distribution):
    """A distribution whose parameters are estimated together, because they are not orthogonal.

    A subclass implements `compute_joint_derivatives` in place of `compute_derivatives`.
    """

    is_glm = False
    is_concave = False

    @abstractmethod
    def compute_joint_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> JointDerivatives:
        """Differentiate the log density in every predictor."""

    def compute_derivatives(
        self, eta: FloatArray, response: Response, auxiliary: Auxiliary
    ) -> Derivatives:
        derivatives = self.compute_joint_derivatives(eta, response, auxiliary)
        return derivatives.scores[0], derivatives.get_curvature(0, 0)
