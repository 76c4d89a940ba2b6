"""The selection of a family for each model-file entry."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

import whichmodel as wm
from whichmodel.cli.models import ModelOptions, build_model, build_models

LAVAAN_SYNTAX = "f =~ a + b + c"


@pytest.mark.parametrize(
    "entry, expected_class",
    [
        ("y ~ x", "Regression"),
        (LAVAAN_SYNTAX, "CFA"),
        ({"formula": "y ~ x", "family": "poisson"}, "Regression"),
        ({"formula": "y ~ x", "estimator": "Ridge"}, "Estimator"),
        ({"model": LAVAAN_SYNTAX}, "CFA"),
        ({"factors": 2}, "EFA"),
        ({"saturated": True}, "Saturated"),
        ({"components": 2, "covariance": "tied"}, "GaussianMixture"),
        ({"classes": 2}, "LatentClass"),
        ({"loglik": -10.0, "n_params": 2, "n_obs": 30}, "Reported"),
    ],
)
def test_build_model_selects_family_by_key(entry, expected_class):
    assert type(build_model(entry, {})) is getattr(wm, expected_class)


@pytest.mark.parametrize(
    "entry, shared_arguments",
    [
        ("y ~ x", {"degrees": "2-3"}),
        ({"formula": "y ~ x"}, {"degrees": "2-3"}),
        ({"formula": "y ~ x", "degrees": [2, 3]}, {"degrees": "1-9"}),
        ({"formula": "y ~ x", "degrees": "2:3"}, {}),
    ],
)
def test_build_model_expands_degrees(entry, shared_arguments):
    assert list(build_model(entry, shared_arguments)) == ["degree 2", "degree 3"]


@pytest.mark.parametrize(
    "entry, message",
    [
        ({"formla": "y ~ x"}, "needs one of the keys classes, components, .*formula.* or states"),
        ({"formula": "y ~ x", "famly": "poisson"}, "no option 'famly'. Did you mean 'family'"),
        ({"formula": "y ~ x", "estimator": "Ridge", "link": "log"}, "no option 'link'"),
        ({"formula": "y ~ x", "functions": {}}, "no option 'functions'"),
        ({"formula": "y ~ x", "degrees": "3-1"}, "a range such as 1-10"),
        ({"saturated": False}, "Write saturated = true"),
        ({"loglik": -10.0}, "also needs n_params and n_obs"),
        ({"degrees": 3}, "also needs formula"),
    ],
)
def test_build_model_rejects_invalid_entry(entry, message):
    with pytest.raises(wm.InputError, match=message):
        build_model(entry, {})


def test_build_models_rejects_unused_shared_argument():
    with pytest.raises(wm.InputError, match="None of these models takes --family"):
        build_models(ModelOptions((LAVAAN_SYNTAX,), None, {"family": "poisson"}))


def test_build_model_discovers_new_public_class(monkeypatch):
    @dataclass(frozen=True)
    class Autoregression:
        model_file_key = "lag_count"

        formula: str
        lag_count: int

    public_names = [*dir(wm), "Autoregression"]
    monkeypatch.setattr(wm, "Autoregression", Autoregression, raising=False)
    monkeypatch.setattr(wm, "__dir__", lambda: public_names)

    assert build_model({"formula": "y ~ 1", "lag_count": 2}, {}) == Autoregression("y ~ 1", 2)


def test_model_file_keys_are_unique():
    classes = [value for name in dir(wm) if isinstance(value := getattr(wm, name), type)]
    keys = [key for family in classes if (key := vars(family).get("model_file_key"))]

    assert len(keys) == len(set(keys))


@pytest.mark.parametrize(
    "entry, unexpected_packages",
    [
        ("y ~ x", ["families.factor", "families.mixture", "adapters.sklearn"]),
        ({"formula": "y ~ x"}, ["families.factor", "families.mixture", "adapters.sklearn"]),
        (LAVAAN_SYNTAX, ["families.mixture", "adapters.sklearn"]),
    ],
)
def test_build_model_does_not_import_other_families(entry, unexpected_packages):
    script = (
        "import sys; from whichmodel.cli.models import build_model; "
        f"build_model({entry!r}, {{}}); print(*sys.modules)"
    )

    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {f"whichmodel.{package}" for package in unexpected_packages} & set(modules)
