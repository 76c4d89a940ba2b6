"""Construction of models from command-line strings and from the entries of a TOML model file.

An entry is a formula, lavaan syntax or a table. A table selects a family by containing the
`model_file_key` of one of the package's public classes, and its other keys are the arguments.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from inspect import signature
from typing import TYPE_CHECKING

import click

import whichmodel as wm
from whichmodel.base.errors import InputError, ModelErrorContext
from whichmodel.base.text_formatting import format_list, suggest_choice
from whichmodel.cli.factor_options import ordered_option
from whichmodel.cli.options import Callback, add_regression_options

if TYPE_CHECKING:
    from whichmodel.core.model import Candidate, Fit
    from whichmodel.core.showing.shown import Shown

type Model = Candidate | Fit
type ModelEntry = str | Mapping[str, object]

_DEGREES_KEY = "degrees"


@dataclass(frozen=True)
class ModelOptions:
    """The values of the options of `add_model_options`.

    Attributes:
        specifications: The formula or lavaan syntax of each --model.
        model_file: The path of --models, or None.
        shared_arguments: The arguments, such as `family`, that apply to each entry that accepts
            them and does not set its own.
    """

    specifications: tuple[str, ...]
    model_file: str | None
    shared_arguments: Mapping[str, object]


def add_model_options(callback: Callback) -> Callback:
    """Pass `callback` the `ModelOptions` for `build_models`, as `model_options`."""

    @click.option(
        "-m",
        "--model",
        "specifications",
        multiple=True,
        metavar="MODEL",
        help="Formula or lavaan syntax. Repeatable.",
    )
    @click.option("--models", "model_file", metavar="FILE.toml", help="File of named models.")
    @add_regression_options
    @click.option(
        "--degrees", metavar="1-10", help="Polynomial degrees of a formula's first predictor."
    )
    @click.option("--group", metavar="COLUMN", help="Grouping column of multi-group factor models.")
    @click.option(
        "--group-equal",
        metavar="LIST",
        callback=lambda context, option, text: text and [item.strip() for item in text.split(",")],
        help="Parameters held equal across groups, such as loadings,intercepts.",
    )
    @click.option(
        "--defaults",
        metavar="cfa|growth|lavaan",
        help="The lavaan function that the syntax was written for. [default: cfa]",
    )
    @ordered_option
    @wraps(callback)
    def invoke_callback(
        *,
        specifications: tuple[str, ...],
        model_file: str | None,
        regression_options: Mapping[str, object],
        **arguments: object,
    ) -> Shown:
        shared_arguments = dict(regression_options) | {
            name: value
            for name in (_DEGREES_KEY, "group", "group_equal", "defaults", "ordered")
            if (value := arguments.pop(name)) is not None
        }
        model_options = ModelOptions(specifications, model_file, shared_arguments)
        return callback(model_options=model_options, **arguments)

    return invoke_callback


def build_models(options: ModelOptions) -> dict[str, Model]:
    """Build the models of the model file and then those of --model, by name."""
    from whichmodel.comparison.arguments import assign_model_names
    from whichmodel.reading.model_files import read_models
    from whichmodel.search.family_grid import format_variant_name

    if not options.specifications and options.model_file is None:
        raise InputError("No models were given.", hint='Use -m "y ~ x", or --models FILE.toml.')
    file_entries = {} if options.model_file is None else read_models(options.model_file)
    entries = [*file_entries.items(), *((None, text) for text in options.specifications)]
    _validate_shared_arguments(options.shared_arguments, (entry for _, entry in entries))
    models: dict[str, Model] = {}
    is_list = len(entries) > 1
    for number, (label, entry) in enumerate(entries, start=1):
        entry_models: dict[str, Model] = {}
        with ModelErrorContext(label or str(entry)):
            variants = _list_family_variants(entry, options.shared_arguments)
        for variant_label, arguments in variants:
            name = label or str(entry)
            if variant_label:
                name = format_variant_name(name, variant_label) if is_list else variant_label
            with ModelErrorContext(name):
                model = build_model(entry, arguments)
            if isinstance(model, Mapping):
                prefix = f"{name}, " if is_list or variant_label else ""
                entry_models |= {prefix + key: polynomial for key, polynomial in model.items()}
            else:
                name = name if label or variant_label else next(iter(assign_model_names(model)))
                entry_models[name if label or name not in models else f"{name} ({number})"] = model
        if duplicate_names := entry_models.keys() & models.keys():
            raise InputError(f"Two models are named {min(duplicate_names)!r}.")
        models |= entry_models
    return models


def _list_family_variants(
    entry: ModelEntry, shared_arguments: Mapping[str, object]
) -> Sequence[tuple[str, Mapping[str, object]]]:
    """Return a label and the shared arguments for each family and model of zeros of `entry`."""
    from whichmodel.search.family_grid import ZERO_OPTIONS, list_crossed_variants

    factory = _select_factory(entry, shared_arguments)
    if factory is None or "family" not in factory.parameters:
        return [("", shared_arguments)]
    arguments, own = dict(shared_arguments), {} if isinstance(entry, str) else entry
    # An entry with its own family is one model, so it takes no form that is meant for crossing.
    if own.keys() & ZERO_OPTIONS or ("family" in own and list_crossed_variants(arguments)[0][0]):
        arguments = {key: value for key, value in arguments.items() if key not in ZERO_OPTIONS}
    return [("", arguments)] if "family" in own else list_crossed_variants(arguments)


def build_model(
    entry: ModelEntry, shared_arguments: Mapping[str, object]
) -> Model | Mapping[str, Model]:
    """Build the model of `entry`, or one polynomial per degree, by name, if it has `degrees`."""
    factory = _select_factory(entry, shared_arguments)
    if factory is None:
        keys = sorted({factory.key for factory in _discover_factories()} - {_DEGREES_KEY})
        raise InputError(f"The entry needs one of the keys {format_list(keys, len(keys), 'or')}.")
    if isinstance(entry, str):
        entry = {factory.parameters[0]: entry}
    arguments = {
        name: value for name, value in shared_arguments.items() if name in factory.parameters
    } | dict(entry)
    # A key that is not a parameter, such as `saturated`, only selects the family.
    if factory.key not in factory.parameters and (value := arguments.pop(factory.key)) is not True:
        raise InputError(f"The key {factory.key!r} is {value!r}.", f"Write {factory.key} = true.")
    for name in arguments:
        if name not in factory.parameters:
            raise InputError(
                f"An entry with {factory.key!r} has no option {name!r}.",
                hint=suggest_choice(name, factory.parameters),
            )
    if missing_names := [name for name in factory.required_parameters if name not in arguments]:
        raise InputError(f"An entry with {factory.key!r} also needs {format_list(missing_names)}.")
    if factory.key == _DEGREES_KEY and not isinstance(arguments[_DEGREES_KEY], list):
        arguments[_DEGREES_KEY] = _parse_degree_range(str(arguments[_DEGREES_KEY]))
    return factory.constructor(**arguments)


def _validate_shared_arguments(
    shared_arguments: Mapping[str, object], entries: Iterable[ModelEntry]
) -> None:
    """Raise `InputError` if none of `entries` accepts one of `shared_arguments`."""
    factories = (_select_factory(entry, shared_arguments) for entry in entries)
    accepted_names = {name for factory in factories if factory for name in factory.parameters}
    unused_flags = [
        f"--{name.replace('_', '-')}" for name in shared_arguments if name not in accepted_names
    ]
    # If no entry has a family, `build_model` reports that instead.
    if accepted_names and unused_flags:
        flags = format_list(unused_flags, conjunction="or")
        raise InputError(f"None of these models takes {flags}.")


def _parse_degree_range(text: str) -> range:
    """Parse an inclusive range such as "2-4". A single number is the end of a range from 1."""
    bounds = re.fullmatch(r"\s*(?:(\d{1,3})\s*[-:–]\s*)?(\d{1,3})\s*", text)
    if bounds is None or int(bounds[1] or 1) > int(bounds[2]):
        raise InputError(f"degrees must be a range such as 1-10, not {text!r}.")
    return range(int(bounds[1] or 1), int(bounds[2]) + 1)


@dataclass(frozen=True)
class _ModelFactory:
    """A constructor, the key that selects it, and the parameters that an entry can set."""

    key: str
    constructor: Callable[..., Model | Mapping[str, Model]]
    parameters: tuple[str, ...]
    required_parameters: tuple[str, ...]


def _select_factory(
    entry: ModelEntry, shared_arguments: Mapping[str, object]
) -> _ModelFactory | None:
    """Return the factory of `entry`, or None. A string imports only its own family."""
    from whichmodel.adapters.dispatch import is_lavaan_syntax

    factory: _ModelFactory | None
    if isinstance(entry, str):
        factory = _create_factory(wm.CFA if is_lavaan_syntax(entry) else wm.Regression)
    else:
        factory = _match_table(entry)
    if factory and factory.constructor is wm.Regression and _DEGREES_KEY in shared_arguments:
        return _create_polynomial_factory()
    return factory


def _match_table(table: Mapping[str, object]) -> _ModelFactory | None:
    """Return the first factory whose key is in `table` and that accepts all its other keys.

    A table can hold two families' keys, as an `estimator` entry also holds `formula`. If no factory
    accepts every key, the result is the one that accepts the most such keys, and `build_model`
    reports the invalid key. The result is None if `table` has no family's key.
    """
    matches = []
    for factory in _discover_factories():
        if factory.key in table:
            if table.keys() <= {factory.key, *factory.parameters}:
                return factory
            matches.append(factory)
    family_keys = {factory.key for factory in matches}
    return max(
        matches, key=lambda match: len(family_keys & {match.key, *match.parameters}), default=None
    )


def _discover_factories() -> Iterator[_ModelFactory]:
    """Yield a factory for each public class that declares a `model_file_key`.

    Each class is imported when the iteration reaches it. Regressions are first, because they are
    the most common entries and are already imported.
    """
    yield _create_factory(wm.Regression)
    yield _create_polynomial_factory()
    # Only class names are capitalised. Looking up a function would import its module needlessly.
    for family in (getattr(wm, name) for name in dir(wm) if name[0].isupper()):
        # An inherited key belongs to the base class, so only the class's own attributes count.
        declares_key = isinstance(family, type) and vars(family).get("model_file_key")
        if declares_key and family is not wm.Regression:
            yield _create_factory(family)


@cache
def _create_factory(family: Callable[..., Model]) -> _ModelFactory:
    """Read the key and the signature of `family`. An entry cannot set keyword-only parameters."""
    parameters = [
        parameter
        for parameter in signature(family).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    return _ModelFactory(
        vars(family)["model_file_key"],
        family,
        tuple(parameter.name for parameter in parameters),
        tuple(parameter.name for parameter in parameters if parameter.default is parameter.empty),
    )


def _create_polynomial_factory() -> _ModelFactory:
    regression = _create_factory(wm.Regression)
    return _ModelFactory(
        _DEGREES_KEY,
        wm.polynomials,
        (*regression.parameters, _DEGREES_KEY),
        (*regression.required_parameters, _DEGREES_KEY),
    )
