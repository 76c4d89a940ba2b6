"""Evaluation of formula expressions on a table."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from whichmodel.base.arrays import AnyArray, FloatArray
from whichmodel.base.errors import InputError
from whichmodel.core.frequencies import average_cases, count_cases, sum_cases, take_frequencies
from whichmodel.core.table.columns import Categories, Column, convert_to_column
from whichmodel.core.table.dataset import Dataset
from whichmodel.formulas.functions.factors import CATEGORICAL_FUNCTIONS
from whichmodel.formulas.functions.registry import FUNCTIONS, bind_arguments, varies_by_row
from whichmodel.formulas.functions.vectors import SUMMARY_FUNCTIONS
from whichmodel.formulas.lags import split_lag_name
from whichmodel.formulas.signatures import (
    FITTED,
    FREQUENCIES,
    VARIADIC,
    Numbers,
    Vector,
    map_python_names,
    read_signature,
)
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.values import (
    Logical,
    Value,
    convert_to_floats,
    get_array,
)

type UserFunctions = Mapping[str, Callable[..., ArrayLike]]
"""The functions that the user supplied, by the name under which a formula calls them."""

BASIS_FUNCTION_NAMES = ("poly", "polym", "bs", "ns", "s", "cbind")
"""The functions that expand one variable to several design columns."""

# A sum of squares of larger values could overflow.
_MAX_MAGNITUDE = 1e145


class Evaluator:
    """Evaluates expressions on any table, with column summaries taken from `training_data`.

    In a fold, `parent` evaluates on all the fitted rows. They define the levels of factors and the
    breaks of cut(), so that a category means the same in every fold.
    """

    def __init__(
        self, training_data: Dataset, functions: UserFunctions, parent: Evaluator | None = None
    ) -> None:
        self.training_data, self.functions = training_data, functions
        self._parent = parent
        self._training_values: dict[Node, Value] = {}
        self._scale_parameters: dict[Node, tuple[float, float]] = {}

    def with_training_data(self, training_data: Dataset) -> Evaluator:
        """Return an evaluator with the same levels, and with summaries from `training_data`."""
        return Evaluator(training_data, self.functions, self._parent or self)

    def evaluate_variable(self, node: Node, data: Dataset) -> Column | Logical:
        """Return one finite number, truth value or category for each row of `data`.

        Raises:
            InputError: If the result has another shape, or a missing or too large entry.
        """
        with np.errstate(all="ignore"):
            values = self.evaluate_node(node, data)
        if get_array(values).shape != (data.n_rows,):
            raise InputError(f"{node.text} does not give one value per row.")
        if isinstance(values, Categories):
            is_invalid = values.codes < 0
        else:
            numbers = convert_to_floats(values)
            values = values if isinstance(values, Logical) else numbers
            is_invalid = ~(np.abs(numbers) < _MAX_MAGNITUDE)
        if is_invalid.any():
            raise _build_row_error(node, values, data, int(is_invalid.argmax()))
        return values

    def evaluate_column(self, node: Node, data: Dataset) -> Column:
        """Return `evaluate_variable`, with truth values as 0 and 1."""
        values = self.evaluate_variable(node, data)
        return values.numbers if isinstance(values, Logical) else values

    def evaluate_numeric_column(self, node: Node, data: Dataset) -> FloatArray:
        """Return one finite number for each row of `data`, or raise `InputError`."""
        return self.convert_to_numbers(node, self.evaluate_column(node, data), data)

    def convert_to_numbers(self, node: Node, values: Value, data: Dataset) -> FloatArray:
        """Return `values`, the result of `node` on `data`, with categories parsed as numbers."""
        if isinstance(values, Categories) and len(values) == data.n_rows and varies_by_row(node):
            return Dataset({node.text: values}, data.labels, data.lines).numbers(node.text)
        try:
            return convert_to_floats(values)
        except ValueError as error:
            raise InputError(f"{node.text} must be a number.") from error

    def evaluate_constant(self, node: Node) -> FloatArray:
        """Return an argument such as a degree or a list of knots, as a non-empty finite vector."""
        with np.errstate(all="ignore"):
            values = np.ravel(self.evaluate_as_float(node, self.training_data))
        if not (values.size and np.isfinite(values).all()):
            raise InputError(f"{node.text} is not a finite number.")
        return values

    def evaluate_scalar(self, node: Node, call: Node) -> float:
        """Return the argument `node` of `call`, which must be one finite number."""
        values = self.evaluate_constant(node)
        if len(values) != 1 or varies_by_row(node):
            raise InputError(f"In {call.text}, {node.text} must be a single value.")
        return float(values[0])

    def evaluate_flag(self, node: Node | None, call: Node) -> bool:
        """Return the Boolean argument `node` of `call`, which is False if it was omitted."""
        if node is None:
            return False
        if node.kind == "string" or (value := self.evaluate_scalar(node, call)) not in (0, 1):
            raise InputError(f"In {call.text}, {node.text} must be TRUE or FALSE.")
        return bool(value)

    def evaluate_node(self, node: Node, data: Dataset) -> Value:
        """Return the value of `node`, without checking its shape or finiteness."""
        match node.kind:
            case "name":
                if node.value not in data.names and split_lag_name(node.value):
                    raise InputError(
                        f"The new rows have no column {node.value!r}.",
                        hint="Give their earlier values in a column of that name.",
                    )
                column = data.get_validated_column(node.value)
                return Logical(data.numbers(node.value)) if data.is_logical(node.value) else column
            case "number":
                return np.array(float(node.value))
            case "logical":
                return Logical(np.array(float(node.value)))
            case "string":
                return Categories(np.zeros(1, dtype=int), (node.value,))
            case "null":
                return np.empty(0)
        if node.value in SUMMARY_FUNCTIONS and node.value not in self.functions:
            if node not in self._training_values:
                self._training_values[node] = self._evaluate_call(node, self.training_data)
            return self._training_values[node]
        return self._evaluate_call(node, data)

    def evaluate_as_float(self, node: Node, data: Dataset) -> FloatArray:
        """Return a float array, 0-dimensional for a scalar, without checking its entries."""
        return self.convert_to_numbers(node, self.evaluate_node(node, data), data)

    def compute_scale_parameters(self, call: Node) -> tuple[float, float]:
        """Return the centre that a call to scale() subtracts, and the scale that it divides by.

        As in R, the default scale is the root mean square about the centre, whatever that is.
        """
        if call in self._scale_parameters:
            return self._scale_parameters[call]
        arguments, _ = bind_arguments(call)
        x = np.ravel(self.evaluate_as_float(arguments["x"], self.training_data))
        rows = np.flatnonzero(~np.isnan(x))
        frequencies = take_frequencies(self.training_data.frequencies, rows)
        if len(x := x[rows]) < 2:
            raise InputError(f"{call.text} needs a column of at least two numbers.")

        def evaluate_option(name: str, if_true: float, if_false: float) -> float:
            if (node := arguments.get(name)) is None:
                return if_true
            value = self.evaluate_scalar(node, call)
            return (if_true if value else if_false) if node.kind == "logical" else value

        centre = evaluate_option("center", average_cases(x, frequencies), 0.0)
        sum_of_squares = sum_cases(np.square(x - centre), frequencies)
        root_mean_square = np.sqrt(sum_of_squares / (count_cases(len(x), frequencies) - 1))
        self._scale_parameters[call] = centre, evaluate_option("scale", root_mean_square, 1.0)
        return self._scale_parameters[call]

    def _evaluate_call(self, call: Node, data: Dataset) -> Value:
        name = call.value
        try:
            if name in self.functions:
                return self._call_user_function(call, data)
            if name == "cut" and self._parent is not None:
                return self._parent.evaluate_node(call, data)
            if name in FUNCTIONS:
                return self._call_built_in(call, data)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            raise InputError(f"{call.text} cannot be evaluated: {error}.") from error
        if name == "scale":
            centre, scale = self.compute_scale_parameters(call)
            x = self.evaluate_as_float(bind_arguments(call)[0]["x"], data)
            return np.asarray((x - centre) / scale)
        raise InputError(f"{call.text} cannot be used in this position in a formula.")

    def _call_built_in(self, call: Node, data: Dataset) -> Value:
        function = FUNCTIONS[call.value]
        signature, python_names = read_signature(function), map_python_names(function)
        named_nodes, variadic_nodes = bind_arguments(call)
        args: list[object] = []
        keywords: dict[str, object] = {}
        row_values: list[Value] = []
        is_positional = VARIADIC in signature.names
        for name, annotation in zip(signature.names, signature.types, strict=True):
            nodes = variadic_nodes if name == VARIADIC else filter(None, [named_nodes.get(name)])
            for node in nodes:
                value: object
                if annotation is FloatArray:
                    row_values.append(value := self.evaluate_as_float(node, data))
                elif annotation is Value:
                    row_values.append(value := self._evaluate_operand(node, call, data))
                else:
                    value = self._evaluate_option(node, annotation, call)
                if is_positional:
                    args.append(value)
                else:
                    keywords[python_names[name]] = value
            is_positional &= name != VARIADIC
        if len(sizes := {get_array(value).size for value in row_values} - {1}) > 1:
            raise ValueError(f"its arguments have {min(sizes):,} and {max(sizes):,} values")
        if signature.needs_fitted_values:
            owner = self._parent or self
            is_fitted = owner is self and data is self.training_data
            keywords[FITTED] = (
                row_values[0] if is_fitted else owner._evaluate_fitted(named_nodes["x"], call)
            )
        if signature.needs_frequencies:
            keywords[FREQUENCIES] = self.training_data.frequencies
        result = function(*args, **keywords)
        return result if isinstance(result, Logical | Categories) else np.asarray(result)

    def _evaluate_fitted(self, node: Node, call: Node) -> Value:
        if node not in self._training_values:
            self._training_values[node] = self._evaluate_operand(node, call, self.training_data)
        return self._training_values[node]

    def _evaluate_operand(self, node: Node, call: Node, data: Dataset) -> Value:
        """Evaluate an argument of `call`. Inside factor(), any word or code is one more level."""
        if node.kind == "name" and call.value in CATEGORICAL_FUNCTIONS and call.value != "cut":
            column = data.get_typed_column(node.value)
            if isinstance(column.values, Categories):
                return column.values
            if column.spellings is not None or column.error is not None:
                return data.categories(node.value)
        return self.evaluate_node(node, data)

    def _evaluate_option(self, node: Node, annotation: object, call: Node) -> object:
        """Evaluate an argument of `call` on the training rows, as the type `annotation`."""
        if annotation is bool:
            return self.evaluate_flag(node, call)
        if annotation is float or annotation is int:
            number = self.evaluate_scalar(node, call)
            if annotation is int and not (number.is_integer() and abs(number) < 2**31):
                raise InputError(f"In {call.text}, {node.text} must be a whole number.")
            return int(number) if annotation is int else number
        if annotation is str:
            if node.kind != "string":
                raise InputError(f"In {call.text}, {node.text} must be text in quotes.")
            return node.value
        if varies_by_row(node) and not call.is_call_to(*SUMMARY_FUNCTIONS, "%in%", "c"):
            raise InputError(f"In {call.text}, {node.text} must be a list, such as c(1, 2).")
        if annotation is Numbers:
            return np.ravel(self.evaluate_as_float(node, self.training_data))
        assert annotation is Vector
        return self.evaluate_node(node, self.training_data)

    def _call_user_function(self, call: Node, data: Dataset) -> Value:
        args = [self._evaluate_for_user(node, data) for node in call.args]
        keywords = {name: self._evaluate_for_user(node, data) for name, node in call.keywords}
        result = np.asarray(self.functions[call.value](*args, **keywords))
        if result.dtype.kind == "b":
            return Logical(result.astype(float))
        if result.dtype.kind == "f" or result.ndim != 1:
            return result.astype(float, copy=False)
        return convert_to_column(result, call.text)

    def _evaluate_for_user(self, node: Node, data: Dataset) -> object:
        """Return an argument of a user function: a NumPy array or scalar, a string or None."""
        value = self.evaluate_node(node, data)
        if isinstance(value, Categories):
            return node.value if node.kind == "string" else value.to_values()
        numbers: AnyArray = convert_to_floats(value)
        if isinstance(value, Logical) and node.kind == "call" and not np.isnan(numbers).any():
            numbers = numbers.astype(bool)
        return None if node.kind == "null" else numbers[()]


def _build_row_error(node: Node, values: Value, data: Dataset, row: int) -> InputError:
    """Return the error for the invalid entry of `values` at index `row`, with its inputs."""
    is_too_large = not isinstance(values, Categories) and np.isfinite(get_array(values)[row])
    problem = "is too large to square" if is_too_large else "has no finite value"
    inputs = ((name, data[name]) for name in node.get_column_names())
    clauses = [
        f"{name} is {column[row]}" for name, column in inputs if not isinstance(column, Categories)
    ]
    context = f", where {' and '.join(clauses)}" if clauses else ""
    has_breaks = any(part.is_call_to("cut") for part in node.iterate_nodes())
    return InputError(
        f"{node.text} {problem} in {data.format_row_location(row)}{context}.",
        hint="Widen the breaks, or set include.lowest=TRUE." if has_breaks else None,
    )
