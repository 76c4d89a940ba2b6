"""The `whichmodel regimes` command."""

from collections.abc import Sequence

import click

import whichmodel as wm
from whichmodel.cli.data_options import add_data_options, columns_option
from whichmodel.cli.options import criteria_option, jobs_option, seed_option
from whichmodel.cli.output import add_output_options, validate_export_paths
from whichmodel.search.defaults import DEFAULT_MAX_STATES


@click.command("regimes")
@add_output_options
@add_data_options()
@columns_option
@click.option(
    "--time",
    metavar="COLUMN",
    help="Column of dates or numbers. [default: the column of dates, or else the row order]",
)
@click.option(
    "--max",
    "max_states",
    type=click.IntRange(min=2),
    help=f"Largest number of states. [default: {DEFAULT_MAX_STATES}]",
)
@click.option(
    "--states",
    "states_path",
    metavar="FILE",
    help="Save each state's probability at each time, under the best switching model.",
)
@click.option(
    "--folds", default=5, show_default=True, help="Walk-forward folds, if cv is asked for."
)
@criteria_option
@seed_option
@jobs_option
def run_regimes(
    data: wm.DataFile,
    columns: Sequence[str] | None,
    time: str | None,
    max_states: int | None,
    states_path: str | None,
    folds: int,
    criteria: str | None,
    seed: int,
    n_jobs: int | None,
) -> wm.Comparison:
    """Select the number of regimes in the time series DATA.

    \b
    whichmodel regimes returns.csv --columns dax --states states.csv -o report.html
    """
    from whichmodel.report.files import save_frame
    from whichmodel.search.regimes import select_switching_model

    validate_export_paths([] if states_path is None else [states_path])
    result = wm.compare_regimes(
        data,
        columns,
        max_states,
        criteria=criteria,
        time=time,
        folds=folds,
        seed=seed,
        n_jobs=n_jobs,
    )
    if states_path is not None:
        name, fit = select_switching_model(result)
        save_frame(fit.state_probabilities().reset_index(), states_path)
        click.echo(f"Saved {click.format_filename(states_path)}, from '{name}'", err=True)
    return result
