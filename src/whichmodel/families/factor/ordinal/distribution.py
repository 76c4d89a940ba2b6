"""The distribution of answers under a fitted ordinal model."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from whichmodel.base.arrays import FloatArray
from whichmodel.core.table.dataset import Dataset
from whichmodel.families.factor.data.observations import merge_groups
from whichmodel.families.factor.distribution import sample_groups
from whichmodel.families.factor.ordinal.integration import MassFunction
from whichmodel.families.factor.ordinal.item_parameters import ItemPoint
from whichmodel.families.factor.ordinal.responses import Responses


class ResponseScorer:
    """The probability of answers given the group, under the item parameters `points`.

    Attributes:
        pointwise: The log probability of each row of the `responses` that set the precision.
        mcse: The Monte Carlo standard error of their sum.
    """

    def __init__(
        self, responses: Responses, points: Sequence[ItemPoint], seed: int, is_fold: bool = False
    ) -> None:
        self._groups = [
            MassFunction(codes, point, seed, is_fold)
            for codes, point in zip(responses.codes_by_group, points, strict=True)
        ]
        self.pointwise = merge_groups(
            [item.log_masses for item in self._groups], responses.grouping
        )
        self.mcse = sqrt(sum(item.variance for item in self._groups))

    def compute_log_masses(self, responses: Responses) -> FloatArray:
        """Return the log probability of each row of other `responses`."""
        by_group = [
            group.compute_log_masses(codes)
            for group, codes in zip(self._groups, responses.codes_by_group, strict=True)
        ]
        return merge_groups(by_group, responses.grouping)


def simulate_responses(
    fitted: Responses, points: Sequence[ItemPoint], n: int | None, rng: np.random.Generator
) -> Dataset:
    """Draw `n` complete rows with the categories and groups of `fitted`; as many if it is None."""
    if n is None and fitted.grouping is None:
        n = len(fitted.codes)
    grouping, sizes, group_columns = sample_groups(fitted.grouping, n, len(fitted.names), rng)
    by_group: list[FloatArray] = []
    for size, point in zip(sizes, points, strict=True):
        slopes, link = point.items.slopes, point.item_map.structure.link
        latent = rng.standard_normal((size, slopes.shape[1])) @ slopes.T
        latent += link.sample_residuals(rng, latent.shape)
        by_group.append((latent[:, :, None] > point.cut_points[:, 1:]).sum(axis=2, dtype=float))
    codes = merge_groups(by_group, grouping).T.astype(int)
    columns = zip(fitted.names, fitted.categories, codes, strict=True)
    return Dataset.of({name: values[column] for name, values, column in columns} | group_columns)
