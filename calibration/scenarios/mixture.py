"""Gaussian mixtures and latent classes. They have no chi-square test, so only sets are measured."""

from collections.abc import Callable

import numpy as np

import whichmodel as wm
from calibration.scenario import Columns, Scenario

CRITERIA = ("aic", "cv")


def simulate_two_normals(n: int, rng: np.random.Generator) -> Columns:
    values = rng.standard_normal((2, n)) + 2.5 * (rng.random(n) < 0.4)
    return {"u": values[0], "v": values[1]}


def simulate_skewed_population(n: int, rng: np.random.Generator) -> Columns:
    """Simulate one gamma population, which is not a finite mixture of normals."""
    return {"u": rng.gamma(4, size=n)}


def simulate_two_classes(n: int, rng: np.random.Generator) -> Columns:
    responses = rng.random((6, n)) < np.where(rng.random(n) < 0.4, 0.75, 0.25)
    return {f"q{j}": values.astype(int) for j, values in enumerate(responses)}


def _build_models(build_candidate: Callable[[int], wm.Candidate]) -> dict[str, wm.Candidate]:
    return {str(k): build_candidate(k) for k in (1, 2, 3)}


SCENARIOS = [
    Scenario(
        "Mixture: two normals",
        simulate_two_normals,
        _build_models(wm.GaussianMixture),
        (50,),
        CRITERIA,
        set_fraction=1,
    ),
    Scenario(
        "Mixture: two normals",
        simulate_two_normals,
        _build_models(wm.GaussianMixture),
        (300,),
        CRITERIA,
        set_fraction=0.1,
    ),
    Scenario(
        "Mixture: skewed population",
        simulate_skewed_population,
        _build_models(wm.GaussianMixture),
        (50, 300),
        CRITERIA,
        set_fraction=0.4,
    ),
    Scenario(
        "Mixture: two latent classes",
        simulate_two_classes,
        _build_models(wm.LatentClass),
        (50, 300, 2500),
        CRITERIA,
        set_fraction=0.1,
    ),
]
