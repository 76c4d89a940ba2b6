"""The options that `mixtures` and `classes` share: grid size, bootstrap test and exports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING

import click

import whichmodel as wm
from whichmodel.base.errors import InputError
from whichmodel.cli.options import Callback
from whichmodel.cli.output import validate_export_paths
from whichmodel.search.defaults import DEFAULT_REPLICATES

if TYPE_CHECKING:
    from whichmodel.core.showing.shown import Shown


@dataclass(frozen=True)
class GridOptions:
    """The values of the options of `add_grid_options`, under their click parameter names."""

    max_count: int | None
    lrt: bool
    replicates: int | None
    profiles_path: str | None
    memberships_path: str | None
    export_count: int | None

    @property
    def export_paths(self) -> list[str]:
        return [path for path in (self.profiles_path, self.memberships_path) if path is not None]


def add_grid_options(default_max_count: int) -> Callable[[Callback], Callback]:
    """Return a decorator that passes `grid_options`. The help text shows `default_max_count`."""

    def decorate_callback(callback: Callback) -> Callback:
        @click.option(
            "--max",
            "max_count",
            type=click.IntRange(1),
            help=f"Maximum number of components or classes. [default: up to {default_max_count}]",
        )
        @click.option("--lrt", is_flag=True, help="Add the bootstrap likelihood-ratio test.")
        @click.option(
            "--replicates",
            type=int,
            help=f"Number of bootstrap replicates. Implies --lrt. [default: {DEFAULT_REPLICATES}]",
        )
        @click.option(
            "--profiles",
            "profiles_path",
            metavar="FILE",
            help="Save the parameter estimates as .csv .tsv .xlsx.",
        )
        @click.option(
            "--memberships",
            "memberships_path",
            metavar="FILE",
            help="Save each row's membership probabilities as .csv .tsv .xlsx.",
        )
        @click.option(
            "--export",
            "export_count",
            type=int,
            metavar="COUNT",
            help="Save the model with this count. [default: the recommended count]",
        )
        @wraps(callback)
        def invoke_callback(
            *,
            max_count: int | None,
            lrt: bool,
            replicates: int | None,
            profiles_path: str | None,
            memberships_path: str | None,
            export_count: int | None,
            **arguments: object,
        ) -> Shown:
            grid_options = GridOptions(
                max_count, lrt, replicates, profiles_path, memberships_path, export_count
            )
            return callback(grid_options=grid_options, **arguments)

        return invoke_callback

    return decorate_callback


def run_grid_search(
    compare_grid: Callable[[wm.Dataset], wm.Comparison],
    data: wm.DataFile,
    columns: Sequence[str] | None,
    options: GridOptions,
) -> wm.Comparison:
    """Load `data`, call `compare_grid` on it, and add the exports and the test in `options`."""
    from whichmodel.comparison.pairs.bootstrap import validate_replicates
    from whichmodel.reading.column_selection import list_named_columns
    from whichmodel.reading.tables import load_rows

    # These are validated first, so that an invalid option does not waste a long search.
    if options.export_count is not None and not options.export_paths:
        raise InputError("--export has nothing to save.", hint="Add --profiles or --memberships.")
    validate_export_paths(options.export_paths)
    if options.replicates is not None:
        validate_replicates(options.replicates)
    dataset = load_rows(data, "A mixture", list_named_columns(columns))
    result = compare_grid(dataset)
    if options.export_paths:
        _export_model(result, dataset, options)
    if options.lrt or options.replicates:
        wm.bootstrap_lrt(result, options.replicates or DEFAULT_REPLICATES)
    return result


def _export_model(result: wm.Comparison, dataset: wm.Dataset, options: GridOptions) -> None:
    from whichmodel.report.files import save_frame
    from whichmodel.search.mixture_grid import align_memberships, select_export_model

    model_name, fit = select_export_model(result, options.export_count)
    if options.profiles_path:
        save_frame(fit.profiles().reset_index(), options.profiles_path)
    if options.memberships_path:
        save_frame(align_memberships(fit, dataset), options.memberships_path)
    for path in options.export_paths:
        click.echo(f"Saved {click.format_filename(path)}, from '{model_name}'", err=True)
