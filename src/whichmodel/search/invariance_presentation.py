"""The tables, verdict and methods text of a test of measurement invariance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import isnan

import numpy as np
import pandas as pd

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_list
from whichmodel.comparison.checks.factor_models import list_significant_failures
from whichmodel.comparison.criterion_selection import select_leading_rankings
from whichmodel.comparison.presentation.methods import describe_methods
from whichmodel.comparison.presentation.tables import build_main_table
from whichmodel.core.capabilities.fit_indices import build_fit_index_tables
from whichmodel.core.showing.findings import Finding, Recommendation
from whichmodel.core.showing.variable_labels import add_variable_labels
from whichmodel.core.table.dataset import Dataset
from whichmodel.criteria.information import InformationCriterion
from whichmodel.families.factor.inference.releases import ReleaseTest
from whichmodel.report.document import Document, Heading, MethodSentence, Table, get_default_heading
from whichmodel.search.invariance_steps import (
    MAX_CFI_FALL,
    MAX_DIFFERENCE,
    InvarianceLadder,
    PartialSearch,
    Step,
    compute_release_p,
)

_MAX_LISTED_GROUPS, _MAX_LISTED_RELEASES = 6, 12
_MEANING_BY_LEVEL = {
    "configural": "the factors' scales differ, so their values cannot be compared",
    "metric": "factor variances and covariances can be compared, but not factor means",
    "scalar": "factor means can be compared",
    "strict": "factor means can be compared, and the items are equally precise in each group",
}
_CHANGE = "change"
_STEP_HEADINGS = (
    Heading("chisq_diff", "chisq", _CHANGE, 1),
    Heading("df_diff", "df", _CHANGE, 0),
    Heading("p_diff", "p", _CHANGE, style="p"),
    Heading("cfi_diff", "CFI", _CHANGE, 3),
    Heading("rmsea_diff", "RMSEA", _CHANGE, 3),
)
_RELEASE_HEADINGS = (
    Heading("chisq", "chisq", decimals=1, definition="scaled score test, before its release"),
    Heading("df", "df"),
    Heading("p", "p", style="p"),
    Heading("difference", "difference", decimals=2, definition="between groups, standardised"),
)
_STEP_METHOD = MethodSentence(
    "Each level of invariance was tested against the last by the scaled likelihood-ratio test of "
    "Satorra and Bentler (2001). It was rejected if p < 0.05 and either CFI fell by more than "
    f"{MAX_CFI_FALL} (Cheung and Rensvold 2002) or a Bonferroni-corrected score test found a "
    f"parameter that differed between groups by {MAX_DIFFERENCE} standardised units or more.",
    ("satorra2001", "cheung2002"),
)
_BINARY_METHOD = MethodSentence(
    "The residual variances of binary items were held equal from the metric level on."
)
_SEARCH_METHOD = MethodSentence(
    "Partial invariance (Byrne, Shavelson and Muthén 1989) was sought by releasing one constraint "
    "at a time, in the order of the score tests, while each factor kept two invariant indicators "
    "and half of all indicators stayed invariant. The tests of those models are post-selection.",
    ("byrne1989",),
)


def build_finding(ladder: InvarianceLadder) -> Finding:
    diagnostics = [
        Diagnostic(
            "unscaled_difference",
            "Its chi-square difference is not scaled, because the scaling factor is not positive "
            "or the models are too large. The test assumes that the model's distribution is right.",
            step.name,
        )
        for step in ladder.all_steps
        if step.df > 0 and step.scaling is None
    ]
    methods = [_STEP_METHOD, *([_BINARY_METHOD] if ladder.binary_items else [])]
    return Finding(
        "Measurement invariance",
        methods=[*methods, *([_SEARCH_METHOD] if ladder.searches else [])],
        diagnostics=diagnostics,
        recommendation=Recommendation(ladder.highest_level, _format_headline(ladder)),
    )


def list_partial_diagnostics(ladder: InvarianceLadder) -> list[Diagnostic]:
    steps = ladder.partial_steps
    return [item.with_model(step.name) for step in steps for item in step.fit.diagnostics]


def build_ladder_frame(ladder: InvarianceLadder) -> pd.DataFrame:
    """Return the comparison's table with the partial models' rows and the steps' columns."""
    criteria = [ranking.criterion for ranking in ladder.state.rankings.values()]
    frame = ladder.state.table.reindex(pd.Index(list(ladder.fits), name="model"))
    for step in ladder.partial_steps:
        fit = step.fit
        values = {"n_params": fit.n_params, "loglik": fit.loglik, **fit.statistics}
        for criterion in criteria:
            if isinstance(criterion, InformationCriterion):
                penalty = criterion.compute_penalty(fit.n_params, fit.n_obs)
                values[criterion.name] = penalty - 2 * fit.loglik
        frame.loc[step.name] = pd.Series(values)
    if frame["n_params"].notna().all():
        frame["n_params"] = frame["n_params"].astype(int)
    rows = {step.name: _summarise_step(step, ladder) for step in ladder.all_steps}
    keys = ["against", *(heading.key for heading in _STEP_HEADINGS), "outcome"]
    steps = pd.DataFrame(list(rows.values()), list(rows), keys).reindex(frame.index)
    return pd.concat([frame, steps.fillna({"against": "", "outcome": ""})], axis=1)


def _summarise_step(step: Step, ladder: InvarianceLadder) -> tuple[str | float, ...]:
    outcome = "skipped"
    if step in ladder.reached_steps or step in ladder.partial_steps:
        outcome = "fails" if not step.holds else "holds" if step.df > 0 else "no test"
    changes = map(step.compute_index_change, ("cfi", "rmsea"))
    return step.reference_name, step.statistic, step.df, step.p, *changes, outcome


def build_release_frame(ladder: InvarianceLadder) -> pd.DataFrame:
    rows = [
        (search.step.level, t.parameter, t.statistic, t.df, compute_release_p(t), t.difference)
        for search in ladder.searches
        for t in _list_contradicted_tests(search)
    ]
    columns = ["level", "parameter", *(heading.key for heading in _RELEASE_HEADINGS)]
    return pd.DataFrame(rows, columns=columns).set_index(["level", "parameter"])


def _list_contradicted_tests(search: PartialSearch) -> list[ReleaseTest]:
    return [*search.releases, *filter(None, [search.blocked])]


def build_document(ladder: InvarianceLadder, base: Document) -> Document:
    """Replace the table and the verdict of `base`, the document of the four full levels."""
    frame, releases = build_ladder_frame(ladder), build_release_frame(ladder)
    tables, verdict = [_build_ladder_table(ladder, frame)], format_verdict(ladder)
    if len(releases):
        labelled = _label_releases(ladder, releases)
        headings = [*_RELEASE_HEADINGS, *([Heading("label", "label")] * ("label" in labelled))]
        tables.append(Table("Constraints to release", labelled, headings))
    diagnostics = [*base.diagnostics, *list_partial_diagnostics(ladder)]

    family_label = next(iter(ladder.state.aligned.fits.values())).family_label

    def iterate_details() -> Iterator[Table]:
        yield from base.details()
        for step in [step for step in ladder.partial_steps if step.holds][-1:]:
            for title, estimates in step.fit.build_tables().items():
                yield Table(
                    f"{title}: {step.name}", add_variable_labels(estimates, _get_data(ladder))
                )

    def build_json_data() -> Mapping[str, object]:
        assert base.data is not None
        models = frame.rename_axis("name")
        own = {"models": models, "releases": releases, "verdict": verdict}
        return {**base.data(), **own, "diagnostics": diagnostics}

    return replace(
        base,
        title=f"Measurement invariance by {ladder.group}: {family_label}",
        subtitle=f"{base.subtitle} {_describe_groups(ladder)}",
        tables=tables,
        verdict=verdict,
        diagnostics=diagnostics,
        supplements=lambda: [
            Table(title, indices, note="The interval for RMSEA is 90%.")
            for title, indices in build_fit_index_tables(ladder.fits).items()
        ],
        details=iterate_details,
        methods=lambda: describe_methods(ladder.state, [build_finding(ladder)], has_own_rule=True),
        data=build_json_data,
    )


def _label_releases(ladder: InvarianceLadder, releases: pd.DataFrame) -> pd.DataFrame:
    """Add each indicator's variable label, if the data have any."""
    tests = [test for search in ladder.searches for test in _list_contradicted_tests(search)]
    labels = [_get_data(ladder).variable_labels.get(test.indicator, "") for test in tests]
    return releases.assign(label=labels) if any(labels) else releases


def _get_data(ladder: InvarianceLadder) -> Dataset:
    assert isinstance(ladder.state.aligned.data, Dataset)
    return ladder.state.aligned.data


def _describe_groups(ladder: InvarianceLadder) -> str:
    groups = _get_data(ladder).categories(ladder.group)
    sizes = (
        f"{level:g} ({count:,})" if isinstance(level, float) else f"{level} ({count:,})"
        for level, count in zip(groups.levels, np.bincount(groups.codes), strict=True)
    )
    return f"Groups: {format_list(sizes, _MAX_LISTED_GROUPS)}."


def _build_ladder_table(ladder: InvarianceLadder, frame: pd.DataFrame) -> Table:
    base = build_main_table(ladder.state, Recommendation(ladder.highest_level, ""))
    statistics = ("n_params", "loglik", "chisq", "df", "cfi", "tli", "rmsea", "srmr")
    criteria = {name: ranking.criterion.label for name, ranking in ladder.state.rankings.items()}
    headings = [
        *(get_default_heading(key) for key in statistics if key in frame),
        Heading("against", "against"),
        *_STEP_HEADINGS,
        *(Heading(name, label, decimals=1) for name, label in criteria.items()),
        Heading("outcome", "outcome"),
    ]
    note = "change: from the level before; its chisq is the scaled likelihood ratio."
    if (frame["outcome"] == "skipped").any():
        note += " skipped: an earlier step fails."
    if ladder.partial_steps:
        note += " A partial level is post-selection, and is tested against the last that holds."
    optional_columns = [["loglik"], ["tli", "srmr"], ["against"], ["n_params"]]
    optional_columns += [[name] for name in criteria if name != "bic"]
    optional_columns += [["chisq", "df"], ["rmsea"], ["cfi"]]
    return Table("", frame, headings, base.marks, base.legend, note, (), False, optional_columns)


def _format_headline(ladder: InvarianceLadder) -> str:
    if (level := ladder.highest_level) is None:
        return (
            "Invariance cannot be tested, because the configural or metric model did not converge."
        )
    if not ladder.searches and len(ladder.steps) < len(ladder.state.fits) - 1:
        return f"Invariance across {ladder.group} cannot be tested beyond the {level} level."
    subject = "Only configural" if level == "configural" else level.capitalize()
    headline = f"{subject} invariance holds across {ladder.group}"
    partial_levels = [s.level for s in ladder.partial_steps if s.holds and s.level != "strict"]
    if partial_names := format_list(partial_levels).capitalize():
        verb = "hold" if len(partial_levels) > 1 else "holds"
        return f"{headline} in full. {partial_names} invariance {verb} in part."
    return f"{headline}: {_MEANING_BY_LEVEL[level]}."


def format_verdict(ladder: InvarianceLadder) -> str:
    paragraphs = [
        [_format_headline(ladder)],
        [*_describe_configural_fit(ladder), *map(_describe_step, ladder.reached_steps)],
        list(_describe_searches(ladder.searches)),
        list(_describe_criteria(ladder)),
    ]
    return "\n\n".join(filter(None, map(" ".join, paragraphs)))


def _describe_configural_fit(ladder: InvarianceLadder) -> Iterator[str]:
    if failures := list_significant_failures(ladder.state.fits["configural"]):
        yield (
            f"The configural model does not fit well in itself: {format_list(failures)}. Every "
            "step assumes its structure."
        )


def _describe_step(step: Step) -> str:
    if step.df <= 0:
        return f"The {step.level} step adds no constraint that these items can test."
    p = "p < 0.001" if step.p < 0.001 else f"p = {step.p:.3f}"
    evidence = f"chi-square difference {step.statistic:,.1f} on {step.df} df, {p}"
    if not isnan(change := step.compute_index_change("cfi")):
        evidence += f", change in CFI {round(change, 3) + 0.0:.3f}"
    if not step.is_significant:
        return f"The {step.level} step holds ({evidence})."
    if step.holds:
        return (
            f"The {step.level} step holds: its differences are significant but small ({evidence})."
        )
    if step.material_tests and change >= -MAX_CFI_FALL:
        test = step.material_tests[0]
        return (
            f"The {step.level} step fails ({evidence}): CFI changes little, but {test.parameter} "
            f"differs by {test.difference:.2f} standardised units."
        )
    return f"The {step.level} step fails ({evidence})."


def _describe_searches(searches: Sequence[PartialSearch]) -> Iterator[str]:
    for search in searches:
        level, tests = search.step.level, _list_contradicted_tests(search)
        names = format_list((test.parameter for test in tests), _MAX_LISTED_RELEASES)
        if search.step.holds and tests:
            yield f"Release {names} for partial {level} invariance."
        elif search.step.holds:
            yield f"Partial {level} invariance then holds with no further release."
        elif search.blocked:
            yield (
                f"Partial {level} invariance fails too: releasing {names} would leave too few "
                "invariant indicators."
            )
        else:
            after = f" after releasing {names}" if tests else ""
            yield f"No partial {level} level holds: no one constraint explains the misfit{after}."
    if levels := [search.step.level for search in searches if search.step.holds]:
        if levels[0] != "strict":
            meaning = _MEANING_BY_LEVEL["metric" if levels == ["metric"] else "scalar"]
            yield f"In the partial model, {meaning}."
        yield "What to release was found by a search of these rows, so confirm it on new data."


def _describe_criteria(ladder: InvarianceLadder) -> Iterator[str]:
    if unconverged := [name for name, fit in ladder.state.fits.items() if not fit.converged]:
        yield f"There is no test from the {unconverged[0]} level on, since it did not converge."
    if ladder.state.dependence.is_declared:
        yield f"The scaling factors treat the rows as {ladder.state.dependence}."
    choices = [
        f"{ranking.criterion.label} is lowest for {ranking.best}"
        for ranking in select_leading_rankings(ladder.state)
    ]
    if choices:
        yield f"Among the full levels, {format_list(choices)}."
