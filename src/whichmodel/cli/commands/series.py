"""The `whichmodel series` command."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

import whichmodel as wm
from whichmodel.base.input_files import register_input_file
from whichmodel.cli.data_options import add_data_options
from whichmodel.cli.options import criteria_option, jobs_option, seed_option
from whichmodel.cli.output import add_output_options

if TYPE_CHECKING:
    from whichmodel.core.showing.shown import Shown


@click.command("series")
@add_output_options
@add_data_options()
@click.argument("column")
@click.option(
    "--time",
    metavar="COLUMN",
    help="Column of dates or numbers. [default: the column of dates, or else the row order]",
)
@click.option("--period", type=int, help="Steps in a season's cycle. [default: from the dates]")
@click.option(
    "--horizon",
    default="1",
    show_default=True,
    metavar="STEPS|DURATION",
    help="How far ahead cross-validation forecasts.",
)
@click.option("--folds", default=5, show_default=True, help="Number of walk-forward folds.")
@click.option(
    "--max-order", default=5, show_default=True, help="Largest number of ARMA coefficients."
)
@click.option(
    "--forecast",
    "step_count",
    type=click.IntRange(min=1),
    metavar="STEPS",
    help="Make the forecast of this many steps the main table and figure.",
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="Probability of the prediction intervals.",
)
@click.option("--future", "future_path", metavar="FILE", help="Regressors of the future steps.")
@click.option(
    "--benchmark", metavar="MODEL", help="Test the forecasts against this model, such as naive."
)
@criteria_option
@seed_option
@jobs_option
def run_series(
    data: wm.DataFile,
    column: str,
    time: str | None,
    period: int | None,
    horizon: str,
    folds: int,
    max_order: int,
    step_count: int | None,
    level: float,
    future_path: str | None,
    benchmark: str | None,
    criteria: str | None,
    seed: int,
    n_jobs: int | None,
) -> Shown:
    """Choose among ARIMA, ETS and the naive benchmarks for COLUMN, and forecast it.

    COLUMN may also be a function such as "log(sales)", or a formula with regressors.

    \b
    whichmodel series sales.csv sales
    whichmodel series sales.csv "log(sales)" --horizon 3 --forecast 12 -o forecast.png
    whichmodel series sales.csv "sales ~ price" --future prices.csv
    """
    from whichmodel.search.series_presentation import ForecastComparison

    if benchmark is not None and (step_count or future_path):
        raise click.UsageError("Give --benchmark without --forecast or --future.")
    future = None
    if future_path is not None:
        register_input_file(future_path)
        future = replace(data, path=future_path, sheet=None, header=None, names=None, na=())
    comparison = wm.compare_series(
        column,
        data,
        period,
        max_order=max_order,
        criteria=criteria,
        time=time,
        horizon=horizon,
        folds=folds,
        seed=seed,
        n_jobs=n_jobs,
    )
    if benchmark is not None:
        return comparison.compare_forecasts(benchmark)
    return ForecastComparison(comparison, step_count, level, future)
