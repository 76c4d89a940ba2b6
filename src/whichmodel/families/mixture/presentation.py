"""The tables, charts and methods text of mixtures and of the posterior over their count."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.families.mixture.count_prior import CountPrior
from whichmodel.families.mixture.em import FULL_FIT_CONFIG, Solution
from whichmodel.families.mixture.resolution import MIN_SD_IN_STEPS
from whichmodel.posterior.convergence import ConvergenceResult
from whichmodel.report.document import (
    Chart,
    Document,
    Heading,
    MethodSentence,
    Table,
    get_default_heading,
)

_COUNT_COLUMN_LABELS = {"probability": "clusters", "mcse": "MCSE", "components": "components"}


def _format_component_labels(noun: str, n_components: int) -> list[str]:
    return [f"{noun} {number}" for number in range(1, n_components + 1)]


def _build_profile_table(
    noun: str,
    proportions: FloatArray,
    estimates: Mapping[tuple[str, str], FloatArray],
    index_names: list[str],
) -> pd.DataFrame:
    rows = {("", "proportion"): proportions, **estimates}
    index = pd.MultiIndex.from_tuples(rows, names=index_names)
    labels = _format_component_labels(noun, len(proportions))
    return pd.DataFrame(list(rows.values()), index, labels)


def build_membership_table(
    probabilities: FloatArray, row_labels: pd.Index, noun: str
) -> pd.DataFrame:
    """Tabulate each row's most probable component and `probabilities`, shape (component, row)."""
    labels = _format_component_labels(noun, len(probabilities))
    table = pd.DataFrame(probabilities.T, row_labels, labels)
    table.insert(0, noun, probabilities.argmax(axis=0) + 1)
    return table


def build_report_tables(profiles: pd.DataFrame, solution: Solution) -> dict[str, pd.DataFrame]:
    """Return the tables in a fit's report, by title."""
    start_counts = {
        "begun": solution.n_starts,
        "finished": solution.n_finished,
        "reached": solution.n_reached,
    }
    return {"Profiles": profiles, "Starts": pd.Series(start_counts).to_frame("starts")}


def _describe_search(subject: str) -> MethodSentence:
    return MethodSentence(
        f"{subject} were fitted by EM, accelerated by SQUAREM (Varadhan and Roland 2008), from at "
        f"least {FULL_FIT_CONFIG.min_starts} seeded starts each, the best of which were run to "
        "convergence.",
        ("varadhan2008",),
    )


def build_gaussian_profiles(
    columns: Sequence[str],
    proportions: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    has_correlations: bool,
) -> pd.DataFrame:
    """Tabulate each component's proportion, means, SDs and, if `has_correlations`, correlations."""
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    estimates: dict[tuple[str, str], FloatArray] = {}
    for name, mean, sd in zip(columns, means.T, sds.T, strict=True):
        estimates |= {(name, "mean"): mean, (name, "sd"): sd}
    if has_correlations:
        for i, j in combinations(range(len(columns)), 2):
            correlation = covariances[:, i, j] / sds[:, i] / sds[:, j]
            estimates[columns[i], f"correlation with {columns[j]}"] = correlation
    return _build_profile_table("component", proportions, estimates, ["variable", "estimate"])


def build_gaussian_chart(columns: Sequence[str], z_scores: FloatArray) -> Chart:
    """Chart the component means, given as `z_scores` of shape (component, variable)."""
    labels = _format_component_labels("component", len(z_scores))
    header = pd.Index(labels, name="mean, in SDs from the overall mean")
    return Chart("profiles", "Component profiles", pd.DataFrame(z_scores.T, list(columns), header))


def describe_gaussian_methods(has_missing: bool) -> list[MethodSentence]:
    missing_values = MethodSentence(
        "Incomplete rows contributed the likelihood of their observed values."
    )
    return [
        _describe_search("Gaussian mixtures"),
        *([missing_values] if has_missing else []),
        MethodSentence(
            "Degenerate solutions were discarded, and each component's SD was held at or above "
            f"{MIN_SD_IN_STEPS} of the data's rounding step."
        ),
    ]


def describe_alternative_methods(has_missing: bool, has_ratings: bool) -> list[MethodSentence]:
    sentences = [
        MethodSentence(
            "Mixtures of fewer populations that were heavy-tailed (Peel and McLachlan 2000), "
            "skewed (Lo and Gottardo 2012), bounded, or normal among uniform outliers (Banfield "
            "and Raftery 1993) were also fitted. Their count was preferred if both BIC and AIC "
            "were as low as those of the selected Gaussian mixture.",
            ("peel2000", "lo2012", "banfield1993"),
        )
    ]
    if has_ratings:
        text = "They included ordinal profiles, and ordinal factor models of one population."
        sentences.append(MethodSentence(text))
    if has_missing:
        sentences.append(MethodSentence("For that check, missing values were imputed once."))
    return sentences


def build_probability_tables(
    item_names: Sequence[str],
    levels: Sequence[Sequence[Hashable]],
    probabilities: Sequence[FloatArray],
) -> dict[str, pd.DataFrame]:
    """Tabulate each item's `probabilities`, shape (class, level), with a row per level."""
    labels = _format_component_labels("class", len(probabilities[0]))
    return {
        name: pd.DataFrame(item_probabilities.T, list(item_levels), labels)
        for name, item_levels, item_probabilities in zip(
            item_names, levels, probabilities, strict=True
        )
    }


def build_class_profiles(
    proportions: FloatArray, probability_tables: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Tabulate each class's proportion and answer probabilities."""
    estimates = {
        (name, str(level)): probabilities
        for name, table in probability_tables.items()
        for level, probabilities in zip(table.index, table.to_numpy(), strict=True)
    }
    return _build_profile_table("class", proportions, estimates, ["item", "answer"])


def build_class_chart(probability_tables: Mapping[str, pd.DataFrame]) -> Chart:
    """Chart the answer probabilities. A binary item shows only its second answer."""
    rows = {
        f"{name} = {level}": probabilities
        for name, table in probability_tables.items()
        for level, probabilities in (table.iloc[1:] if len(table) == 2 else table).iterrows()
    }
    chart_data = pd.DataFrame(rows).T.rename_axis(columns="probability")
    return Chart("profiles", "Class profiles", chart_data)


def describe_class_methods() -> list[MethodSentence]:
    return [
        _describe_search("Latent class models"),
        MethodSentence(
            "Parameters were counted as the rank of the Jacobian of the pattern probabilities "
            "(Goodman 1974), and any skipped items were taken to be missing at random.",
            ("goodman1974",),
        ),
    ]


def build_count_series(probabilities: FloatArray) -> pd.Series:
    """Index the `probabilities` of 1, 2, ... clusters by the count."""
    index = pd.RangeIndex(1, len(probabilities) + 1, name="count")
    return pd.Series(probabilities, index, name="probability")


def build_count_table(
    probabilities: pd.Series, mcse: pd.Series, component_probabilities: FloatArray | None
) -> pd.DataFrame:
    """Tabulate each count's probability as a number of clusters and, if given, of components."""
    table = probabilities.to_frame().assign(mcse=mcse)
    if component_probabilities is not None:
        table["components"] = component_probabilities[: len(table)]
    return table


def format_count_verdict(
    prior: CountPrior, probabilities: pd.Series, best: int | None, plausible: Sequence[int]
) -> str:
    """Summarise the posterior. `best` is None if the chains disagree."""
    if best is None:
        return "The chains disagree, so no count can be chosen from these draws."
    mode = f"The most probable count is {format_count(best, 'cluster')} ({probabilities[best]:.0%})"
    if len(plausible) > 1:
        sentences = [f"{mode}, and {format_list(plausible, 20)} together have 95% or more."]
    else:
        sentences = [f"{mode}."]
    if best > 1:
        sentences.append("The count is of normal clusters: one skewed group can take several.")
    if prior.kind == "dp":
        sentences.append("The Dirichlet process overstates the count however many rows there are.")
    return " ".join(sentences)


def build_count_document(
    *,
    prior: CountPrior,
    columns: Sequence[str],
    n_chains: int,
    n_draws: int,
    table: pd.DataFrame,
    convergence: ConvergenceResult,
    best: int | None,
    verdict: str,
    diagnostics: Sequence[Diagnostic],
) -> Document:
    """Build the document of a `CountPosterior`. `table` is the result of `build_count_table`."""
    note = "Posterior probabilities. Clusters hold a row or more"
    note += "; components may be empty." if "components" in table else "."
    headings = [Heading(key, _COUNT_COLUMN_LABELS[key], decimals=3) for key in table]
    convergence_table = convergence.table.dropna(subset="rhat")
    convergence_headings = [get_default_heading(key) for key in convergence_table]
    chain_summary = f"{format_count(n_chains, 'chain')} of {n_draws:,} draws"
    return Document(
        f"Posterior over the count: {prior.name}",
        [
            Table("", table, headings, note=note),
            Table("Convergence", convergence_table, convergence_headings),
        ],
        f"n = {prior.n_obs:,}. {chain_summary}.",
        verdict,
        diagnostics,
        charts=lambda: [Chart("bars", "Number of clusters", table[["probability"]])],
        methods=lambda: [_describe_count_methods(prior, columns, chain_summary)],
        data=lambda: {
            "n_obs": prior.n_obs,
            "prior": prior,
            "counts": table,
            "best": best,
            "convergence": convergence.worst,
            "verdict": verdict,
            "diagnostics": diagnostics,
        },
    )


def _describe_count_methods(
    prior: CountPrior, columns: Sequence[str], chain_summary: str
) -> MethodSentence:
    count_clause = ""
    if prior.kind == "mfm":
        count_clause = ", a Poisson(1) prior on the number of components beyond the first,"
    return MethodSentence(
        f"The number of normal clusters in {format_list(columns)} was estimated under a "
        f"{prior.name} (Miller and Harrison 2018) with a concentration of "
        f"{prior.concentration:g}{count_clause} and a normal-inverse-Wishart prior under which a "
        f"cluster's SD is about {prior.spread:g} of the data's. A collapsed Gibbs sampler "
        f"(Neal 2000) with split-merge moves gave {chain_summary}, checked by R-hat "
        "(Vehtari et al. 2021).",
        ("miller2018", "neal2000", "vehtari2021"),
    )
