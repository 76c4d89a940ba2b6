"""The tests of a pair as sentences and tables."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from whichmodel.comparison.pairs.statistics import PairStatistics
from whichmodel.comparison.presentation.forecasts import CLARK_WEST, DIEBOLD_MARIANO
from whichmodel.comparison.ranking import SIGNIFICANCE_LEVEL
from whichmodel.core.showing.shown import Shown
from whichmodel.criteria.registry import CRITERIA
from whichmodel.report.document import Document, Heading, MethodSentence, Table

_NESTED_TEST_NAMES = {
    "exact F": "an exact F test",
    "corrected chi-square": "a likelihood-ratio test with a small-sample correction",
    "boundary mixture": "a likelihood-ratio test against the boundary mixture of chi-squares",
    "robust F": "a robust F test",
}
_MAX_AGREEING_RATIO = 10


@dataclass(frozen=True, repr=False)
class Pair(PairStatistics, Shown):
    """The result of `Comparison.pair`: the attributes of `PairStatistics`, as a document."""

    @property
    def document(self) -> Document:
        return Document(
            title=f"'{self.a}' against '{self.b}'",
            subtitle=f"Relation: {self.relation}.",
            tables=list(_iterate_tables(self)),
            verdict=" ".join(filter(None, (format_pair_conclusion(self), self.note))),
            methods=lambda: describe_pair_methods(self),
            data=lambda: asdict(self),
        )


def format_pair_conclusion(pair: PairStatistics) -> str:
    """Return one sentence on the pair's main test, or an empty string if it has none."""
    if pair.loss is not None:
        return _format_held_out_conclusion(pair, CRITERIA[pair.loss].label)
    if (p := pair.p_lrt if pair.p_bootstrap is None else pair.p_bootstrap) is not None:
        subject = f"{round(pair.extra_params, 2):g} extra parameters are"
        return (
            f"'{pair.smaller}' is nested in '{pair.larger}', whose "
            f"{'extra parameter is' if pair.extra_params == 1 else subject} "
            f"{'' if p <= SIGNIFICANCE_LEVEL else 'not '}significant by {_get_test_name(pair)} "
            f"({format_p_value(p)}{_format_textbook_clause(pair, p)})."
        )
    if pair.p_closer is None or pair.p_distinguishable is None:
        return ""
    if pair.p_closer <= SIGNIFICANCE_LEVEL:
        outcome, p = f"finds '{pair.closer}' closer to the truth", pair.p_closer
    elif pair.p_distinguishable <= SIGNIFICANCE_LEVEL:
        outcome, p = "finds neither closer to the truth", pair.p_closer
    else:
        outcome, p = "cannot tell their fits apart", pair.p_distinguishable
    names = f"'{pair.a}' and '{pair.b}'"
    opening = f"Of {names}," if pair.relation == "unknown" else f"{names} are not nested, and"
    return f"{opening} Vuong's test {outcome} ({format_p_value(p)})."


def _format_held_out_conclusion(pair: PairStatistics, label: str) -> str:
    if pair.p_dm is None or pair.loss_difference is None:
        return ""
    better, worse = (pair.a, pair.b) if pair.loss_difference < 0 else (pair.b, pair.a)
    text = f"The data cannot separate '{pair.a}' and '{pair.b}'"
    if pair.p_dm <= SIGNIFICANCE_LEVEL:
        text = f"'{better}' predicts better than '{worse}'"
    text += f" by {label} (Diebold-Mariano {format_p_value(pair.p_dm)})."
    if pair.p_cw is not None:
        text += (
            f" The Clark-West test finds {'' if pair.p_cw <= SIGNIFICANCE_LEVEL else 'no clear '}"
            f"predictive value in the extra terms of '{pair.larger}' ({format_p_value(pair.p_cw)})."
        )
    return text


def _get_test_name(pair: PairStatistics) -> str:
    if pair.p_bootstrap is not None:
        return "a bootstrap likelihood-ratio test"
    assert pair.lrt_method is not None
    return _NESTED_TEST_NAMES[pair.lrt_method]


def _format_textbook_clause(pair: PairStatistics, p: float) -> str:
    """Return a clause with the textbook p-value if that disagrees with `p`, or an empty string."""
    test, textbook_p = ("chi-square", pair.p_chisq) if pair.p_f is None else ("F", pair.p_f)
    if textbook_p is None or format_p_value(textbook_p) == format_p_value(p):
        return ""
    low, high = sorted((p, textbook_p))
    if low <= SIGNIFICANCE_LEVEL < high or high > _MAX_AGREEING_RATIO * low:
        return f"; the textbook {test} test, which assumes more, gives {format_p_value(textbook_p)}"
    return ""


def describe_pair_methods(pair: PairStatistics) -> list[MethodSentence]:
    if pair.p_dm is not None:
        return [DIEBOLD_MARIANO, *[CLARK_WEST] * (pair.p_cw is not None)]
    names = f"'{pair.a}' and '{pair.b}'"
    if pair.p_bootstrap is not None:
        text = f"{names} were compared by a parametric bootstrap of the likelihood ratio."
        return [MethodSentence(text)]
    if pair.p_lrt is not None:
        text = f"{names}, which are nested, were compared by {_get_test_name(pair)}"
        if pair.lrt_method == "boundary mixture":
            return [MethodSentence(f"{text} (Self and Liang 1987).", ("self1987",))]
        if pair.lrt_method == "robust F":
            text += ", which divides the likelihood ratio by its standard error over the rows"
        elif pair.omega2 is not None:
            text += ", after a check against a test that is robust to misspecification"
        return [MethodSentence(f"{text}.")]
    if pair.p_closer is None:
        return []
    text = (
        f"{names} were compared by the tests of Vuong (1989), with the ratio corrected for its "
        "bias and its variance kept from zero, in the manner of Shi (2015)."
    )
    return [MethodSentence(text, ("vuong1989", "shi2015"))]


def format_p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _iterate_tables(pair: PairStatistics) -> Iterator[Table]:
    if rows := {name: row for name, row in _build_test_rows(pair).items() if row[-1] is not None}:
        frame = pd.DataFrame(rows, index=["statistic", "df", "p"], dtype=float).T
        headings = [Heading("statistic", "statistic", decimals=3), Heading("df", "df", decimals=0)]
        headings = [heading for heading in headings if frame[heading.key].notna().any()]
        yield Table("Tests", frame.rename_axis("test"), [*headings, Heading("p", "p", style="p")])
    if pair.loss is not None:
        values = {"difference": pair.loss_difference, "SE": pair.loss_se}
        index = pd.Index([CRITERIA[pair.loss].label], name="criterion")
        yield Table(f"Held out: '{pair.a}' minus '{pair.b}'", pd.DataFrame(values, index))
        return
    if pair.ci_aic is not None:
        bounds = np.array([pair.ci_aic, pair.ci_bic])
        columns = {"difference": bounds.mean(axis=1), "low": bounds[:, 0], "high": bounds[:, 1]}
        frame = pd.DataFrame(columns, index=pd.Index(["AIC", "BIC"], name="criterion"))
        yield Table(f"'{pair.a}' minus '{pair.b}', with a 95% interval", frame)
    gains = {"found": pair.gain}
    title = f"Gain in log-likelihood of '{pair.larger}' over '{pair.smaller}'"
    if pair.extra_params:
        title += f", with k larger by {round(pair.extra_params, 2):g}"
        for criterion, gain in pair.demanded.items():
            gains[f"demanded by {CRITERIA[criterion].label}"] = gain
    yield Table(title, pd.DataFrame({"gain": gains}), [Heading("gain", "gain", decimals=3)])


def _build_test_rows(pair: PairStatistics) -> dict[str, tuple[float | None, ...]]:
    """Return the statistic, degrees of freedom and p-value of each test, by name."""
    from scipy.special import ndtr

    ratio, df = max(2 * pair.gain, 0), pair.extra_params
    return {
        pair.lrt_method or "": (
            None if pair.lrt_method in ("exact F", "robust F") else ratio,
            df,
            pair.p_lrt,
        ),
        "Diebold-Mariano": (None, None, pair.p_dm),
        "Clark-West": (None, None, pair.p_cw),
        "likelihood ratio (bootstrap)": (ratio, None, pair.p_bootstrap),
        "textbook chi-square": (ratio, df, pair.p_chisq),
        "textbook F": (None, df, pair.p_f),
        "scaled chi-square": (pair.scale and ratio / pair.scale, df, pair.p_scaled),
        "distinguishable (omega2)": (pair.omega2, None, pair.p_distinguishable),
        "closer to the truth": (None, None, pair.p_closer),
        "unadjusted z": (pair.z, None, None if pair.z is None else 2 * ndtr(-abs(pair.z))),
    }
