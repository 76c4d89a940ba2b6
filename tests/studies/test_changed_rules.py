"""A study file never receives replicates that were drawn under other rules."""

import json

import numpy as np
import pytest

import whichmodel as wm


def truncate_study(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))


def test_stability_on_single_rows_resumes_only_without_detection(tmp_path):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 300)).cumsum(axis=1)
    arguments = ["y ~ 1", "y ~ x"], {"x": x, "y": x + noise}
    options = {"draws": 4, "criteria": "aic", "n_jobs": 1, "out": (out := tmp_path / "a.jsonl")}
    expected = wm.stability(*arguments, detect_dependence=False, **options)
    truncate_study(out)
    out.write_text(out.read_text().replace('"detect_dependence": "False", ', ""))
    assert "detect_dependence" not in out.read_text()  # As in a file from before that option.

    with pytest.raises(wm.InputError, match="detect_dependence=False"):
        wm.stability(*arguments, **options)

    assert len(wm.open_study(out).replicates) == 2
    resumed = wm.stability(*arguments, detect_dependence=False, **options)
    assert resumed.replicates == expected.replicates


def test_weighted_study_with_other_draws_opens_and_is_not_resumed(tmp_path):
    models = [wm.Regression(formula, "poisson", weights="w") for formula in ("y ~ 1", "y ~ x")]
    data = {"x": [0, 1, 2, 3, 4], "y": [1, 0, 3, 2, 6], "w": [50, 40, 30, 20, 10]}
    options = {"draws": 4, "criteria": "aic", "n_jobs": 1, "out": (out := tmp_path / "a.jsonl")}
    wm.stability(models, data, **options)
    header_line, *lines = out.read_text().splitlines(keepends=True)
    header = json.loads(header_line)
    header["probe"][0] += 1
    out.write_text(content := json.dumps(header) + "\n" + "".join(lines[:2]))

    with pytest.raises(wm.InputError, match="expanded frequency weights"):
        wm.stability(models, data, **options)

    assert out.read_text() == content
    assert len(wm.open_study(out).replicates) == 2
