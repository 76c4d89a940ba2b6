import json
import os
import re
import subprocess
import sys
from functools import partial

import click
import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pandas.testing import assert_frame_equal

import whichmodel as wm
from whichmodel.cli.output import add_output_options
from whichmodel.report.document import Document, Table
from whichmodel.report.files import save_document, save_frame
from whichmodel.report.markdown import render_markdown
from whichmodel.report.text_layout import sanitise_text

READERS_BY_EXTENSION = {
    "csv": partial(pd.read_csv, index_col=0),
    "tsv": partial(pd.read_csv, index_col=0, sep="\t"),
    "xlsx": partial(pd.read_excel, index_col=0, engine="openpyxl"),
    "json": lambda path: pd.DataFrame(json.loads(path.read_text())["models"]).set_index("name"),
}


@pytest.fixture
def data_path(cubic, tmp_path):
    cubic.to_csv(tmp_path / "cubic.csv", index=False)
    return tmp_path / "cubic.csv"


@pytest.mark.parametrize("extension", READERS_BY_EXTENSION)
def test_save_writes_table_at_full_precision(polynomial_comparison, tmp_path, extension):
    polynomial_comparison.save(path := tmp_path / f"table.{extension}")

    saved = READERS_BY_EXTENSION[extension](path)
    expected = polynomial_comparison.table.assign(loo_weight=polynomial_comparison.weights("loo"))
    assert_frame_equal(saved, expected, check_names=False, rtol=1e-13)


def test_cli_saves_multiple_formats_in_one_command(command, data_path, tmp_path):
    signatures = {
        "PNG": b"\x89PNG",
        "pdf": b"%PDF",
        "svg": b"<?xml",
        "md": b"# Comp",
        "txt": b"Use '",
    }
    output_arguments = [
        argument for extension in signatures for argument in ("--out", tmp_path / f"a.{extension}")
    ]

    result = command(
        "compare", data_path, "-m", "y ~ x", "-m", "y ~ poly(x, 3)", "--json", *output_arguments
    )

    assert json.loads(result.stdout)["n_obs"] == 150
    for extension, signature in signatures.items():
        assert (tmp_path / f"a.{extension}").read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [
        ("a.docx", "not a supported output format"),
        ("missing/a.csv", "does not exist"),
        ("directory.csv", "not a regular file"),
        ("cubic.csv", "is an input"),
        ("directory.csv/../cubic.csv", "is an input"),
        ("link.csv", "is an input"),
    ],
)
def test_cli_rejects_invalid_output_path_before_fitting(
    command, data_path, tmp_path, target, expected_message
):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "link.csv").symlink_to(data_path)
    original_content = data_path.read_bytes()

    result = command("compare", data_path, "-m", "y ~ no_such_column", "--out", tmp_path / target)

    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_message in result.stderr
    assert data_path.read_bytes() == original_content


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux links /dev/stdin to the file.")
def test_cli_rejects_output_path_redirected_to_stdin(data_path):
    arguments = [sys.executable, "-m", "whichmodel", "compare", "-", "-m", "y ~ x"]
    arguments += ["--out", data_path]

    with data_path.open() as file:
        result = subprocess.run(arguments, stdin=file, capture_output=True, text=True)

    assert result.returncode == 2 and "is an input" in result.stderr


def test_save_rejects_input_file(data_path):
    with pytest.raises(wm.InputError, match="is an input"):
        wm.compare(["y ~ x"], data_path).save(data_path)


def test_save_preserves_existing_file_when_write_fails(
    polynomial_comparison, tmp_path, monkeypatch
):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)

    with pytest.raises(wm.InputError, match="No space left"):
        polynomial_comparison.save(path)

    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_save_preserves_permissions_and_symlinks(polynomial_comparison, tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)

    polynomial_comparison.save(link)

    assert link.is_symlink() and path.read_text().startswith("model,")
    assert path.stat().st_mode & 0o777 == 0o600


def test_add_output_options_passes_reserved_extension_to_command(polynomial_comparison, tmp_path):
    journals = []

    @click.command()
    @partial(add_output_options, keyword_by_extension={".jsonl": "journal"})
    def run_command(journal):
        journals.append(journal)
        return polynomial_comparison

    CliRunner().invoke(
        run_command, ["-o", str(tmp_path / "a.jsonl"), "-o", str(tmp_path / "a.csv")]
    )
    CliRunner().invoke(run_command, [])

    assert journals == [str(tmp_path / "a.jsonl"), None]
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_save_frame_escapes_csv_formulas_but_not_numbers(tmp_path):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "-1.5", "a\r=b", "y ~ x - 1"]
    frame = pd.DataFrame({"=head": pd.Categorical(texts), "x": -1.0}, pd.Index(texts, name="id"))

    save_frame(frame, tmp_path / "a.csv")

    saved = pd.read_csv(tmp_path / "a.csv")
    assert list(saved) == ["id", "'=head", "x"]
    expected = [f"'{text}" for text in texts[:5]] + texts[5:]
    assert list(saved["id"]) == list(saved["'=head"]) == expected
    assert set(saved["x"]) == {-1.0}


def test_workbook_stores_names_as_text_and_best_in_bold(markup_comparison, markup_names, tmp_path):
    markup_comparison.save(tmp_path / "a.xlsx")

    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    columns = {column[0].value: column[1:] for column in workbook.worksheets[0].columns}
    assert [cell.value for cell in columns["model"]] == markup_names
    assert [cell.font.bold for cell in columns["bic"]] == [False, True, False, False, False]
    assert all(cell.data_type != "f" for sheet in workbook for row in sheet.rows for cell in row)
    assert workbook["Notes"]["B1"].value == sanitise_text(markup_comparison.verdict)


def test_workbook_stores_non_finite_and_boolean_values(tmp_path):
    save_frame(pd.DataFrame({"x": [np.inf, np.nan, 1.0], "b": True}), tmp_path / "a.xlsx")

    rows = list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)
    assert rows == [("x", "b"), ("inf", True), (None, True), (1, True)]


@given(st.text(r"ab1 .:/)_-+*`~[]()<>|\&#;!$w=" + "\n", min_size=1).filter(str.strip))
def test_render_markdown_round_trips_text(name):
    table = Table("", pd.DataFrame({"x": [1]}, [name]))
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    tokens = parser.parse(render_markdown(Document("Title", [table], verdict=sanitise_text(name))))

    inline_tokens = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline_tokens for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline_tokens]
    assert texts[3:7] == [sanitise_text(name).strip(), "1", "Verdict", sanitise_text(name).strip()]


def test_latex_compiles_without_page_overflow(
    markup_comparison, cubic, executable_finder, tmp_path
):
    markup_comparison.save(tmp_path / "markup.tex")
    criteria = "aic,aicc,bic,sabic,caic,cv,cv_mse,cv_mae,loo"
    wide_comparison = wm.compare(wm.polynomials("y ~ x", range(1, 11)), cubic, criteria=criteria)
    wide_comparison.save(tmp_path / "wide.tex")
    models = {f"[{k}] {'a + ' * (k % 20)}z": wm.Reported(-900.0 + k, k, 5000) for k in range(1, 80)}
    wm.compare(models).save(tmp_path / "long.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{markup}\input{wide}\input{long}\end{document}"
    )

    result = subprocess.run(
        [executable_finder("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
        errors="replace",
    )

    assert result.returncode == 0, result.stdout
    assert not re.search("Overfull|too large", result.stdout), result.stdout
    assert r"\textbf{797.7}" in (tmp_path / "wide.tex").read_text()
    assert r"100\% a\_b \& \#1" in (tmp_path / "markup.tex").read_text("utf-8")


def test_workbook_includes_fit_indices_of_every_factor_model(rng, tmp_path):
    items = pd.DataFrame(rng.normal(size=(200, 1)) + rng.normal(size=(200, 5)), columns=[*"abcde"])
    models = {"free": "f =~ a + b + c + d + e", "equal": "f =~ 1*a + 1*b + 1*c + 1*d + 1*e"}
    result = wm.compare(models, items, criteria="aic")

    result.save(path := tmp_path / "fit.xlsx")

    sheets = pd.read_excel(path, sheet_name=None, index_col=0, engine="openpyxl")
    fit_indices = next(sheet for title, sheet in sheets.items() if title.startswith("Fit indices"))
    expected = {name: fit.indices["chisq"] for name, fit in result.fits.items()}
    assert fit_indices["chisq"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("extension", ["csv", "tsv"])
def test_document_without_tables_is_refused_as_delimited_text(extension, tmp_path):
    with pytest.raises(wm.UnavailableError, match="no table"):
        save_document(Document("Title", []), tmp_path / f"result.{extension}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extension", ["html", "md", "json", "txt", "tex"])
def test_document_without_tables_is_saved_as_text(extension, tmp_path):
    path = tmp_path / f"result.{extension}"
    save_document(Document("Title", [], verdict="Keep the model."), path)
    assert path.read_text().strip()
    assert extension == "tex" or "Keep the model." in path.read_text()
