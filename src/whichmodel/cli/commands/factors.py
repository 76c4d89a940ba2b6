"""The `whichmodel factors` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import click

import whichmodel as wm
from whichmodel.cli.data_options import add_data_options, columns_option
from whichmodel.cli.factor_options import link_option, ordered_option
from whichmodel.cli.options import add_comparison_options
from whichmodel.cli.output import add_output_options

if TYPE_CHECKING:
    from whichmodel.comparison.compare import CompareOptions


@click.command("factors")
@add_output_options
@add_data_options()
@columns_option
@click.option(
    "--max",
    "max_count",
    type=click.IntRange(1),
    help="Maximum number of factors. [default: the identifiable maximum, up to 20]",
)
@click.option(
    "--rotation",
    default="oblimin",
    show_default=True,
    type=click.Choice(["oblimin", "geomin", "varimax", "none"]),
    help="Rotation of the reported loadings.",
)
@click.option(
    "--loadings",
    "displayed_counts",
    type=click.IntRange(1),
    multiple=True,
    metavar="COUNT",
    help="Also show the solution with this many factors. Repeatable.",
)
@ordered_option
@link_option
@add_comparison_options
def run_factors(
    data: wm.DataFile,
    columns: Sequence[str] | None,
    max_count: int | None,
    rotation: str,
    displayed_counts: Sequence[int],
    ordered: bool | None,
    link: str,
    criteria: str | None,
    **options: Unpack[CompareOptions],
) -> wm.Comparison:
    """Recommend the number of major factors for the items in DATA.

    \b
    whichmodel factors survey.csv --columns A1:O5
    whichmodel factors correlations.csv --n 145 --out report.html
    """
    return wm.factor_ladder(
        data,
        columns,
        most=max_count,
        rotation=rotation,
        show=displayed_counts,
        ordered=ordered,
        link=link,
        criteria=criteria,
        **options,
    )
