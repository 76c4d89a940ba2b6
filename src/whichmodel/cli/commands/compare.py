"""The `whichmodel compare` command."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import click

import whichmodel as wm
from whichmodel.base.errors import InputError
from whichmodel.base.input_files import register_input_file
from whichmodel.base.text_formatting import suggest_choice
from whichmodel.cli.data_options import add_data_options
from whichmodel.cli.models import Model, ModelOptions, add_model_options, build_models
from whichmodel.cli.options import add_comparison_options
from whichmodel.cli.output import add_output_options

if TYPE_CHECKING:
    import pandas as pd

    from whichmodel.comparison.compare import CompareOptions
    from whichmodel.core.showing.shown import Shown


@click.command("compare")
@add_output_options
@add_data_options()
@add_comparison_options
@add_model_options
@click.option(
    "--pair",
    nargs=2,
    metavar="MODEL MODEL",
    help="Show the pairwise tests of two models, given by name or number.",
)
@click.option(
    "--predict",
    "new_data_path",
    metavar="FILE",
    help="Show model-averaged predictions for the rows of FILE.",
)
@click.option(
    "--misfit",
    "misfit_model",
    metavar="MODEL",
    help="Show a model's modification indices and residual correlations, by name or number.",
)
@click.option(
    "--benchmark",
    metavar="MODEL",
    help="Test every model's held-out forecasts against this one's, by name or number.",
)
def run_compare(
    data: wm.DataFile,
    model_options: ModelOptions,
    pair: tuple[str, str] | None,
    new_data_path: str | None,
    misfit_model: str | None,
    benchmark: str | None,
    criteria: str | None,
    **options: Unpack[CompareOptions],
) -> Shown:
    """Compare models on the rows of DATA.

    \b
    whichmodel compare data.csv -m "y ~ x" -m "y ~ poly(x, 3)"
    whichmodel compare data.csv --models models.toml --criteria aicc -o table.tex
    whichmodel compare data.csv --models models.toml --predict new.csv -o predicted.csv
    """
    models = build_models(model_options)
    if pair and new_data_path is not None:
        raise click.UsageError("Give --pair or --predict, not both.")
    if benchmark is not None:
        if pair or new_data_path is not None or misfit_model is not None:
            raise click.UsageError("Give --benchmark without --pair, --predict or --misfit.")
        name = _resolve_model_name(benchmark, list(models))
        return wm.compare(models, data, criteria=criteria, **options).compare_forecasts(name)
    if misfit_model is not None:
        from whichmodel.comparison.presentation.misfit import Misfit

        if pair or new_data_path is not None:
            raise click.UsageError("Give --misfit without --pair or --predict.")
        name = _resolve_model_name(misfit_model, list(models))
        result = wm.compare(models, data, criteria=criteria or "aic", **options)
        return Misfit(name, result.fits[name])
    if pair:
        first, second = (_resolve_model_name(reference, list(models)) for reference in pair)
        return wm.compare(models, data, criteria=criteria, **options).pair(first, second)
    if new_data_path is not None:
        from whichmodel.comparison.presentation.predictions import Predictions

        new_data, original_rows = _read_new_data(new_data_path, data, models.values())
        result = wm.compare(models, data, criteria=criteria, **options)
        return Predictions(result.state, result.findings, new_data, original_rows)
    return wm.compare(models, data, criteria=criteria, **options)


def _resolve_model_name(reference: str, names: list[str]) -> str:
    """Match `reference` to one of `names`: exactly, ignoring whitespace, or as a 1-based index."""
    if reference in names:
        return reference
    matches = [name for name in names if "".join(name.split()) == "".join(reference.split())]
    if len(matches) == 1:
        return matches[0]
    if reference.isdecimal() and 1 <= int(reference) <= len(names):
        return names[int(reference) - 1]
    raise InputError(f"There is no model {reference!r}.", hint=suggest_choice(reference, names))


def _read_new_data(
    path: str, training_file: wm.DataFile, models: Iterable[Model]
) -> tuple[wm.Dataset, pd.DataFrame]:
    """Read `path` with the missing-value codes and the format options of `training_file`.

    Return the typed data set, and the unconverted cells to show beside the predictions.
    """
    from whichmodel.core.table.dataset import find_matching_names
    from whichmodel.reading.raw_table import convert_to_dataset
    from whichmodel.reading.tables import read_table

    register_input_file(path)
    new_file = replace(training_file, path=path, sheet=None, header=None, n=None)
    candidates = (model for model in models if isinstance(model, wm.Candidate))
    table = read_table(new_file, {name for model in candidates for name in model.needs.columns})
    assert isinstance(training_file.na, dict)
    # A column with its own codes, such as the outcome, may be absent from the new file.
    codes_by_column = {
        column: codes
        for column, codes in training_file.na.items()
        if not column or find_matching_names(column, table.names)
    }
    original_rows = table.cells.set_axis(table.names, axis="columns").reset_index(drop=True)
    return convert_to_dataset(table, replace(new_file, na=codes_by_column)), original_rows
