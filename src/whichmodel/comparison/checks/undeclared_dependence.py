"""The report of what `resolve_undeclared_dependence` found, for the verdict and the methods."""

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.state import ComparisonState
from whichmodel.core.showing.findings import Finding
from whichmodel.criteria.information import InformationCriterion
from whichmodel.report.document import MethodSentence

_TITLE = "Dependence"
_OPT_OUT = "detect_dependence=False (--no-detect-dependence)"
_SENTENCES_BY_CODE = {
    "serial_dependence": "are serially dependent",
    "group_dependence": "are dependent within groups",
    "duplicate_rows": "contain duplicates",
    "short_horizon": "are dependent beyond the declared horizon",
}


def check_undeclared_dependence(state: ComparisonState) -> Finding | None:
    evidence = state.aligned.dependence_evidence
    if not evidence:
        return _describe_white_residuals(state)
    summary = f"The rows {format_list(_SENTENCES_BY_CODE[item.code] for item in evidence)}"
    if state.dependence.is_declared:
        sentence = f"{summary}, and the folds and errors allow for that."
        clauses = [f"so the models were compared {item.treatment}" for item in evidence]
        advice = f"Declare the dependence yourself, or turn this off with {_OPT_OUT}."
    else:
        reason = "a model has a categorical term whose levels could not be held out and predicted"
        remedy = "compare models without that term"
        if state.config.has_fixed_folds:
            reason, remedy = "`folds` fixes the splits", "give a number as `folds`"
        sentence = f"{summary}, but are treated as independent, because {reason}."
        clauses = ["but the rows were treated as independent"] * len(evidence)
        advice = (
            "Errors are then too small, and the scores of flexible models may be optimistic. To "
            f"allow for it, {remedy}, or declare `time` or `groups`."
        )
    statements = [
        f"{item.observation}, {clause}." for item, clause in zip(evidence, clauses, strict=True)
    ]
    methods = list(map(MethodSentence, statements))
    if state.dependence.timeline is not None and state.dependence.timeline.horizon:
        methods.append(MethodSentence("The horizon was estimated from their autocorrelations."))
    diagnostics = [
        Diagnostic(item.code, " ".join(filter(None, (statement, item.model_advice, advice))))
        for item, statement in zip(evidence, statements, strict=True)
    ]
    return Finding(_TITLE, [sentence], methods=methods, diagnostics=diagnostics)


def _describe_white_residuals(state: ComparisonState) -> Finding | None:
    labels = [
        ranking.criterion.label
        for ranking in state.rankings.values()
        if isinstance(ranking.criterion, InformationCriterion) and not ranking.exclusion_reason
    ]
    if not (state.aligned.has_white_residuals and labels):
        return None
    text = (
        "The residuals of the best-fitting model showed no serial correlation (Ljung and Box "
        f"1978), so {format_list(labels)} remained valid."
    )
    return Finding(_TITLE, methods=[MethodSentence(text, ("ljung1978",))])
