"""`python -m calibration.counts`: print a table for each count command. R peers need `Rscript`."""

from importlib import import_module

import click

from calibration.counts.grid import format_results, measure_design

GRID_MODULES = ("mixtures", "classes", "factors")


@click.command()
@click.argument("commands", nargs=-1, type=click.Choice(GRID_MODULES))
@click.option("--draws", type=click.IntRange(min=2), help="Samples per design. [default: by grid]")
@click.option("--seed", default=0, show_default=True, type=click.IntRange(min=0))
def main(commands: tuple[str, ...], draws: int | None, seed: int) -> None:
    """Measure the grids of COMMANDS, or all of them."""
    for command in commands or GRID_MODULES:
        grid, results = import_module(f"calibration.counts.{command}").GRID, []
        for design in grid.designs:
            results.append(measure_design(grid, design, draws or grid.draws, seed))
            click.echo(f"{design.name}: {results[-1].mean(axis=0).round(2)}", err=True)
        click.echo(f"### {command}\n\n{format_results(grid, results)}\n")


if __name__ == "__main__":
    main()
