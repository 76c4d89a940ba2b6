"""Ticks on red grouse chicks, with and without an effect of the brood.

The data were collected by Robert Moss, and are from Elston, Moss, Boulinier, Arrowsmith and Lambin
(2001), Analysis of aggregation, a worked example: numbers of ticks on red grouse chicks,
Parasitology 122, 563-569, as distributed with lme4 (Bates, Maechler, Bolker and Walker 2015).
"""

from importlib.resources import files

import pandas as pd

import whichmodel as wm

FORMULAS = {
    "additive, no brood": "ticks ~ factor(year) + height",
    "interaction, no brood": "ticks ~ factor(year) * height",
    "year": "ticks ~ factor(year) + (1 | brood)",
    "additive": "ticks ~ factor(year) + height + (1 | brood)",
    "interaction": "ticks ~ factor(year) * height + (1 | brood)",
}


def load_grouse_ticks() -> pd.DataFrame:
    """Load the data of Elston and others (2001).

    Returns:
        A table of 403 chicks, with the count of `ticks`, the `year`, the `height` above sea level
        in metres, and codes for the `brood` and its `location`.
    """
    with (files(__package__) / "grouse_ticks.csv").open() as file:
        return pd.read_csv(file)


def run_example() -> tuple[str, wm.Comparison]:
    introduction = (
        "Ticks were counted on 403 red grouse chicks from 118 broods (data from Elston and others\n"
        "2001). Does the effect of height differ between years? It clearly seems to if the chicks\n"
        "count as independent. A random effect of the brood removes most of that evidence."
    )
    models = {name: wm.Regression(formula, "negbin") for name, formula in FORMULAS.items()}
    return introduction, wm.compare(models, load_grouse_ticks())
