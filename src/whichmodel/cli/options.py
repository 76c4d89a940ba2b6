"""Options that several commands share.

Each `add_*_options` decorator in this package declares click options and converts their values to
the keyword arguments that its docstring names.
"""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Literal

import click

import whichmodel as wm

if TYPE_CHECKING:
    from whichmodel.core.showing.shown import Shown

type Callback = Callable[..., Shown]
"""A command's function. Decorators replace keyword arguments, which `ParamSpec` cannot express."""

_REGRESSION_OPTION_NAMES = (
    "family",
    "link",
    "weights",
    "offset",
    "zero_inflation",
    "hurdle",
    "dispersion",
)

criteria_option = click.option(
    "--criteria", metavar="LIST", help="Criteria to compute, such as aic,bic,cv,loo,cv_mse, or all."
)
seed_option = click.option(
    "--seed", default=0, show_default=True, help="Seed of every random number stream."
)
jobs_option = click.option(
    "--jobs", "n_jobs", type=int, help="Number of worker processes. [default: automatic]"
)


def add_regression_options(callback: Callback) -> Callback:
    """Pass `callback` the `Regression` arguments that were given, as `regression_options`."""

    @click.option(
        "--family",
        help="Response distribution: gaussian, binomial, poisson, negbin, negbin1, gamma, tweedie, "
        "beta, betabinomial, student_t, ordinal, multinomial, lognormal, weibull, loglogistic or "
        "exponential.",
    )
    @click.option("--link", help="Link function, such as logit, probit, cloglog or log.")
    @click.option(
        "--weights", metavar="COLUMN", help="Column of precisions, trial counts or frequencies."
    )
    @click.option("--offset", metavar="COLUMN", help="Column of offsets, on the link scale.")
    @click.option(
        "--zero-inflation", metavar="FORMULA", help="Model of the extra zeros, such as '~ 1'."
    )
    @click.option("--hurdle", metavar="FORMULA", help="Model of all zeros, such as '~ x'.")
    @click.option("--dispersion", metavar="FORMULA", help="Model of the log dispersion.")
    @wraps(callback)
    def invoke_callback(**arguments: object) -> Shown:
        regression_options = {
            name: value
            for name in _REGRESSION_OPTION_NAMES
            if (value := arguments.pop(name)) is not None
        }
        return callback(regression_options=regression_options, **arguments)

    return invoke_callback


def add_comparison_options(callback: Callback) -> Callback:
    """Pass `callback` the argument `criteria` and the keys of `CompareOptions`.

    With --walk-forward, `folds` is a `WalkForward` splitter.
    """

    @criteria_option
    @click.option(
        "--folds",
        default="10",
        show_default=True,
        callback=_parse_folds,
        metavar="N|loo",
        help="Number of cross-validation folds.",
    )
    @click.option(
        "--repeats", default=1, show_default=True, help="Number of cross-validation repetitions."
    )
    @click.option(
        "--groups", metavar="COLUMN", help="Column of cluster labels. A cluster is held out whole."
    )
    @click.option(
        "--hold-out",
        type=click.Choice(["groups", "rows"]),
        help="Cross-validate on new groups (the default), or on new rows of known groups.",
    )
    @click.option(
        "--time", metavar="COLUMN", help="Column of dates or numbers. Folds are then purged."
    )
    @click.option(
        "--horizon",
        default="0",
        metavar="ROWS|DURATION|COLUMN",
        help="Label horizon: 20, '4 weeks', or a column of end times.",
    )
    @click.option(
        "--embargo",
        default="0",
        metavar="ROWS|DURATION",
        help="Additional period withheld from training after each test block.",
    )
    @click.option(
        "--walk-forward",
        "window",
        metavar="all|ROWS",
        help="Train each fold only on earlier rows: all of them, or a rolling window.",
    )
    @click.option(
        "--no-detect-dependence",
        "skips_detection",
        is_flag=True,
        help="Treat rows as independent, except as --groups, --time and --horizon declare.",
    )
    @click.option(
        "--missing", type=click.Choice(["listwise", "fiml"]), help="Treatment of incomplete rows."
    )
    @seed_option
    @jobs_option
    @wraps(callback)
    def invoke_callback(
        *,
        folds: int | Literal["loo"],
        repeats: int,
        time: str | None,
        window: str | None,
        skips_detection: bool,
        hold_out: str | None,
        **arguments: object,
    ) -> Shown:
        if skips_detection:  # A saved study records every keyword, so the default is not passed.
            arguments["detect_dependence"] = False
        if hold_out is not None:
            arguments["hold_out"] = hold_out
        splitter = folds if window is None else _create_walk_forward(window, folds, repeats, time)
        return callback(folds=splitter, repeats=repeats, time=time, **arguments)

    return invoke_callback


def _parse_folds(
    context: click.Context, option: click.Parameter, text: str
) -> int | Literal["loo"]:
    if text.lower() == "loo":
        return "loo"
    if not text.isdecimal():
        hint = " For that, add --walk-forward all." if "forward" in text.lower() else ""
        raise click.BadParameter(f"{text!r} is neither a number nor 'loo'.{hint}")
    return int(text)


def _create_walk_forward(
    window: str, folds: int | Literal["loo"], repeats: int, time: str | None
) -> wm.WalkForward:
    if window.lower() != "all" and not (window.isdecimal() and int(window)):
        message = f"{window!r} is neither 'all' nor a number of rows."
        raise click.BadParameter(message, param_hint="--walk-forward")
    # Files often list the newest row first, so the file order could train on future rows.
    if time is None:
        raise click.UsageError("--walk-forward needs --time, which puts the rows in order.")
    if folds == "loo" or repeats != 1:
        raise click.UsageError("--walk-forward takes a number of --folds, and no --repeats.")
    return wm.WalkForward(folds, int(window) if window.isdecimal() else None)
