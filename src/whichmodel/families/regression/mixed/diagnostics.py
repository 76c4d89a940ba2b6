"""The diagnostics of random effects."""

from collections.abc import Iterator, Sequence

import numpy as np

from whichmodel.base.diagnostics import Diagnostic
from whichmodel.base.text_formatting import format_count, format_list
from whichmodel.families.regression.mixed.random_design import RandomBlock
from whichmodel.families.regression.penalised.estimate import PenalisedEstimate


def diagnose_random_effects(
    blocks: Sequence[RandomBlock], estimate: PenalisedEstimate
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each block that is singular, or not fully identifiable."""
    for block, factor in zip(blocks, estimate.factors, strict=True):
        group = block.factor.name
        if aliased_count := block.written_variance_count - block.factor.variance_count:
            message = (
                f"The parameter count leaves out {format_count(aliased_count, 'variance')} or "
                f"covariance of {group} that the data cannot identify, as with a repeated effect, "
                "or a random slope of a predictor that is constant within groups."
            )
            yield Diagnostic("rank_deficient", message)
        if factor.diagonal().all():
            continue
        names = np.array(block.effect_names)[~factor.any(axis=1)]
        cause = f"The random effects of {group} are perfectly correlated"
        if len(names):
            cause = f"The variance of {format_list(names)} between groups of {group} is zero"
        message = (
            f"{cause}, so the fit is singular. Every variance and correlation still counts in k, "
            "which makes AIC and BIC cautious about this model."
        )
        yield Diagnostic("boundary", message)
