"""The tables of averaged coefficients, for a comparison and for all subsets."""

from collections.abc import Iterator

from whichmodel.base.errors import UnavailableError
from whichmodel.comparison.averaging.averages import average_coefficients
from whichmodel.comparison.averaging.weights import select_weighting
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.capabilities.intervals import HasIntervals
from whichmodel.core.intervals import DEFAULT_LEVEL, ErrorModel, Estimates, format_level
from whichmodel.report.document import MethodSentence, Table

UNCONDITIONAL_METHOD = MethodSentence(
    "The standard errors of model averages were unconditional (Burnham and Anderson 2004).",
    ("burnham2004",),
)


def build_average_table(
    averages: Estimates, conditional: bool, weight_label: str, errors: ErrorModel
) -> Table:
    """Tabulate the full or `conditional` averages. `weight_label` names the kind of weights."""
    absent = "over the models with the term" if conditional else "with zero where a term is absent"
    note = (
        f"Averaged by {weight_label}, {absent}. A term is left out if its meaning differs between "
        f"models. low and high: {format_level(DEFAULT_LEVEL)} confidence limits. Standard errors "
        f"are unconditional; those of each model are {errors}."
    )
    title = "Conditionally averaged coefficients" if conditional else "Averaged coefficients"
    return Table(title, averages.to_frame("estimate", DEFAULT_LEVEL), note=note)


def iterate_average_tables(state: ComparisonState) -> Iterator[Table]:
    """Yield the full and the conditional averages, if the models' coefficients have any."""
    weighting = select_weighting(state)
    ranking = weighting.ranking
    if len(ranking.eligible) < 2 or not isinstance(fit := state.fits[ranking.best], HasIntervals):
        return
    label = f"{weighting.label} weights from {ranking.criterion.label}"
    for conditional in (False, True):
        try:
            averages = average_coefficients(state, weighting, conditional, with_errors=True)
        except UnavailableError:
            return
        if len(averages.values):
            yield build_average_table(averages, conditional, label, fit.error_model)
