"""`whichmodel classes` beside the lowest BIC among the same models."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

import whichmodel as wm
from calibration.counts.grid import Design, Grid
from whichmodel.search.mixture_grid import compare_latent_classes

_MAX_COUNT = 5
_COPY_PROBABILITY = 0.5


def simulate_answers(
    shares: Sequence[float],
    probability: float,
    size: tuple[int, int],
    has_dependent_pair: bool,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Simulate binary items, of which each class endorses its own with `probability`.

    The other items have 1 - `probability`. With `has_dependent_pair`, the second item copies the
    first in half of the rows, which violates local independence.
    """
    row_count, item_count = size
    classes = rng.choice(len(shares), (row_count, 1), p=shares)
    is_own_item = classes == np.arange(item_count) % len(shares)
    answers = rng.random(size) < np.where(is_own_item, probability, 1 - probability)
    if has_dependent_pair:
        is_copied = rng.random(row_count) < _COPY_PROBABILITY
        answers[is_copied, 1] = answers[is_copied, 0]
    return pd.DataFrame(answers.astype(int)).add_prefix("item")


def create_design(
    shares: Sequence[float],
    probability: float,
    size: tuple[int, int],
    has_dependent_pair: bool = False,
) -> Design:
    name = f"{'/'.join(f'{100 * share:.0f}' for share in shares)}%, p = {probability}"
    name += f", n = {size[0]:,}, {size[1]} items" + ", one dependent pair" * has_dependent_pair
    simulate_data = partial(simulate_answers, shares, probability, size, has_dependent_pair)
    return Design(name, len(shares), simulate_data, not has_dependent_pair)


def compare_classes(sample: pd.DataFrame) -> wm.Comparison:
    data = wm.Dataset.of({name: column.to_numpy() for name, column in sample.items()})
    return compare_latent_classes(data, list(sample), None, _MAX_COUNT, "bic", n_jobs=1)


def recommend_count(sample: pd.DataFrame) -> int | None:
    result = compare_classes(sample)
    return result.recommended and result.fits[result.recommended].n_components


def count_by_bic(samples: Sequence[pd.DataFrame]) -> list[int]:
    results = map(compare_classes, samples)
    return [result.fits[result.best("bic")].n_components for result in results]


DESIGNS = [
    create_design((1.0,), 0.7, (300, 6)),
    create_design((0.5, 0.5), 0.7, (200, 6)),
    create_design((0.9, 0.1), 0.8, (500, 6)),
    create_design((0.4, 0.35, 0.25), 0.8, (300, 9)),
    create_design((0.4, 0.35, 0.25), 0.7, (500, 9)),
    create_design((0.25,) * 4, 0.85, (500, 8)),
    create_design((0.5, 0.5), 0.8, (1000, 6), has_dependent_pair=True),
]
GRID = Grid(
    DESIGNS,
    recommend_count,
    "Lowest BIC",
    count_by_bic,
    draws=10,
    subtotal_label="Locally independent designs",
)
