"""The `whichmodel invariance` command."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

import click

import whichmodel as wm
from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import suggest_choice
from whichmodel.cli.data_options import add_data_options
from whichmodel.cli.factor_options import link_option, ordered_option
from whichmodel.cli.models import ModelEntry, build_model
from whichmodel.cli.options import add_comparison_options
from whichmodel.cli.output import add_output_options

if TYPE_CHECKING:
    from whichmodel.comparison.compare import CompareOptions


@click.command("invariance")
@add_output_options
@add_data_options()
@click.option(
    "-m",
    "--model",
    "specifications",
    multiple=True,
    metavar="MODEL",
    help="lavaan syntax, or the name of a model in --models.",
)
@click.option("--models", "model_file", metavar="FILE.toml", help="File of named models.")
@click.option("--group", required=True, metavar="COLUMN", help="Column of the groups to compare.")
@click.option(
    "--group-partial",
    metavar="LIST",
    help="Parameters that may differ at every level, such as 'x3 ~ 1, f =~ x2'.",
)
@ordered_option
@link_option
@add_comparison_options
def run_invariance(
    data: wm.DataFile,
    specifications: tuple[str, ...],
    model_file: str | None,
    group: str,
    group_partial: str | None,
    ordered: bool | None,
    link: str,
    criteria: str | None,
    **options: Unpack[CompareOptions],
) -> wm.Comparison:
    """Test whether a factor model measures the same in each group of DATA.

    \b
    whichmodel invariance survey.csv -m "f =~ x1 + x2 + x3 + x4" --group country
    whichmodel invariance survey.sav --models structures.toml -m five --group gender
    """
    entry = _select_entry(specifications, model_file)
    if isinstance(entry, str):
        entry = {"model": entry}
    arguments = {"group": group, "group_partial": group_partial, "ordered": ordered, "link": link}
    model = build_model(
        entry, {key: value for key, value in arguments.items() if value is not None}
    )
    if not isinstance(model, wm.CFA):
        raise InputError("Invariance needs a confirmatory factor model, in lavaan syntax.")
    return wm.compare_invariance(model, data, group, criteria=criteria, **options)


def _select_entry(specifications: tuple[str, ...], model_file: str | None) -> ModelEntry:
    from whichmodel.reading.model_files import read_models

    if len(specifications) > 1:
        raise InputError(f"Invariance is tested for one model, but -m gives {len(specifications)}.")
    if model_file is None:
        if not specifications:
            raise InputError("No model was given.", 'Use -m "f =~ x1 + x2 + x3", or --models.')
        return specifications[0]
    entries: Mapping[str, ModelEntry] = read_models(model_file)
    if not specifications and len(entries) == 1:
        return next(iter(entries.values()))
    if not specifications or specifications[0] not in entries:
        hint = suggest_choice("".join(specifications), list(entries))
        raise InputError(f"-m must name one of the models in {model_file!r}.", hint)
    return entries[specifications[0]]
