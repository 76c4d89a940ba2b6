"""The `whichmodel subsets` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import click

import whichmodel as wm
from whichmodel.base.errors import InputError
from whichmodel.cli.data_options import add_data_options
from whichmodel.cli.options import add_comparison_options, add_regression_options
from whichmodel.cli.output import add_output_options

if TYPE_CHECKING:
    from whichmodel.comparison.compare import CompareOptions
    from whichmodel.core.showing.shown import Shown
    from whichmodel.families.regression.specification import RegressionOptions


@click.command("subsets")
@add_output_options
@add_data_options()
@click.argument("formula")
@click.option("--keep", default=1, show_default=True, help="Number of models to keep of each size.")
@click.option("--max-size", type=int, metavar="N", help="Maximum number of coefficients to add.")
@click.option(
    "--force", multiple=True, metavar="TERM", help="Term to include in every model. Repeatable."
)
@click.option(
    "--all",
    "enumerate_all",
    is_flag=True,
    help="Weight every subset by AICc, without cross-validation.",
)
@add_regression_options
@add_comparison_options
def run_subsets(
    data: wm.DataFile,
    formula: str,
    keep: int,
    max_size: int | None,
    force: Sequence[str],
    enumerate_all: bool,
    regression_options: RegressionOptions,
    criteria: str | None,
    **options: Unpack[CompareOptions],
) -> Shown:
    """Find the best subset of FORMULA's terms at each size, and cross-validate the search.

    \b
    whichmodel subsets cars.csv "mpg ~ ."
    whichmodel subsets birds.csv "count ~ habitat * area + year" --family poisson --all
    """
    from whichmodel.folds.declaration import DependenceDeclaration
    from whichmodel.reading.tables import load_data

    if "," in regression_options.get("family", ""):
        raise InputError(
            "subsets takes one --family.", hint="Choose it first, with whichmodel compare."
        )
    dependence_columns = DependenceDeclaration.from_arguments(
        options["groups"], options["time"], options["horizon"], options["embargo"]
    ).column_names
    full_model = wm.Regression(formula, **regression_options)
    dataset = load_data(data, (*full_model.columns, *dependence_columns))
    formula = full_model.resolve_columns(dataset, dependence_columns).formula
    n_jobs = options["n_jobs"]
    if not enumerate_all:
        models = wm.best_subsets(
            formula, dataset, keep, max_size, force=force, n_jobs=n_jobs, **regression_options
        )
        return wm.compare(models, dataset, criteria=criteria, **options)
    if dependence_columns:
        raise InputError(
            "--all ranks by an information criterion, which assumes independent rows.",
            hint="Omit --all, and the folds will follow --groups and --time.",
        )
    return wm.all_subsets(
        formula, dataset, criteria, max_size, force=force, n_jobs=n_jobs, **regression_options
    )
