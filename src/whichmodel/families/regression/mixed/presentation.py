"""The tables and methods text of a mixed model."""

from collections.abc import Sequence

import pandas as pd

from whichmodel.base.arrays import FloatArray
from whichmodel.distributions.base import Distribution
from whichmodel.families.regression.mixed.random_design import RandomBlock
from whichmodel.report.document import NOTE_ATTRIBUTE, MethodSentence


def build_estimate_tables(
    estimates: pd.DataFrame, blocks: Sequence[RandomBlock]
) -> dict[str, pd.DataFrame]:
    """Return the table of `estimates`, with the group counts in its note."""
    counts = ", ".join(f"{item.factor.group_count:,} of {item.factor.name}" for item in blocks)
    estimates.attrs[NOTE_ATTRIBUTE] = f"Groups: {counts}. {estimates.attrs[NOTE_ATTRIBUTE]}"
    return {"Estimates": estimates}


def build_effect_tables(
    blocks: Sequence[RandomBlock], modes: Sequence[FloatArray]
) -> dict[str, pd.DataFrame]:
    """Return, by grouping factor, a table of `modes` with a row for each group."""
    return {
        block.factor.name: pd.DataFrame(
            values, pd.Index(block.factor.labels, name=block.factor.name), list(block.effect_names)
        )
        for block, values in zip(blocks, modes, strict=True)
    }


def describe_estimation(distribution: Distribution, node_count: int) -> list[MethodSentence]:
    """Describe how the random effects were integrated out, with `node_count` nodes on each axis."""
    subject = f"{distribution.label} mixed models"
    if distribution.supports_least_squares:
        text = f"{subject} were fitted by maximum likelihood, not REML (Bates et al. 2015)."
        return [MethodSentence(text, ("bates2015",))]
    method = "adaptive Gauss-Hermite quadrature" if node_count > 1 else "the Laplace approximation"
    sentences = [
        f"{subject} with the {distribution.link.name} link were fitted by maximum likelihood, with "
        f"the random effects integrated out by {method}."
    ]
    if node_count == 1:
        sentences.append("The estimated error of that approximation was deducted in every test.")
    return list(map(MethodSentence, sentences))
