"""A training fold with infinite coefficients is scored as it is without random effects."""

import numpy as np
import pandas as pd
import pytest

import whichmodel as wm


@pytest.fixture(scope="module")
def data():
    """The groups have no effect. Row 0 is the only row of its kind in each outcome."""
    rng, index = np.random.default_rng(0), np.arange(160)
    x, is_rare = rng.normal(size=160), index % 16 == 0
    latent = x + rng.logistic(size=160)
    return pd.DataFrame(
        {
            "x": x,
            "site": index // 10,
            "is_rare": 1 * is_rare,
            "present": np.where(is_rare, index == 0, latent > 0) * 1,
            "rating": np.where(index == 0, 3, np.digitize(latent, [-1, 1])),
            "count": np.where(is_rare, index > 0, latent > 0) * (1 + rng.poisson(2, 160)),
        }
    )


@pytest.mark.parametrize("hold_out", ["groups", "rows"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("present ~ is_rare + {}", {"family": "binomial"}),
        ("rating ~ {}", {"family": "ordinal"}),
        ("count ~ {}", {"family": "poisson", "hurdle": "~ is_rare"}),
    ],
)
def test_separated_fold_scores_like_fixed_effects(data, formula, options, hold_out):
    terms = ["x", "x + (1 | site)", "s(x, k=4) + (1 | site)", "s(x, k=4)"]
    models = {term: wm.Regression(formula.format(term), **options) for term in terms}
    result = wm.compare(models, data, criteria="cv", folds=4, hold_out=hold_out, n_jobs=1)

    # Without the penalty, row 0 alone adds over 20 to the deviance.
    assert np.ptp(result.table["cv"]) < 10, result.table["cv"]
