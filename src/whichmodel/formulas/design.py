"""Construction of design matrices.

Matrices have shape (n_columns, n_rows), so that each design column is contiguous in memory.
"""

from collections.abc import Hashable, Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from whichmodel.base import limits
from whichmodel.base.arrays import AnyArray, FloatArray, IntArray
from whichmodel.base.errors import InputError
from whichmodel.core.table.columns import Categories, Column
from whichmodel.core.table.dataset import Dataset
from whichmodel.formulas.bases import (
    PolynomialBasis,
    SplineBasis,
    evaluate_basis_size,
    split_polynomial_arguments,
)
from whichmodel.formulas.evaluation import Evaluator, UserFunctions
from whichmodel.formulas.expansion import (
    Coding,
    CodingKind,
    ColumnFactor,
    Design,
    DesignColumn,
    expand_formula,
)
from whichmodel.formulas.smooths import SmoothBasis
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.terms import Formula, Term, format_term
from whichmodel.formulas.values import LOGICAL_LEVELS, Logical, convert_to_factor


class Encoder:
    """Learns levels, polynomial bases and knots from `training_data`, and applies them to any rows.

    Its caches are keyed by `source`, the text of an expression, so models can share an encoder.
    """

    def __init__(self, training_data: Dataset, functions: UserFunctions) -> None:
        self.training_data = training_data
        self.evaluator = Evaluator(training_data, functions)
        self._nodes: dict[str, Node] = {}
        self._levels: dict[str, tuple[Hashable, ...]] = {}
        self._training_columns: dict[str, Column | Logical] = {}
        self._polynomial_bases: dict[str, PolynomialBasis] = {}
        self._spline_bases: dict[str, SplineBasis] = {}
        self._smooth_bases: dict[str, SmoothBasis] = {}

    def with_training_data(self, training_data: Dataset) -> Encoder:
        """Return an encoder with the same columns and levels, which learns from `training_data`."""
        encoder = Encoder(training_data, self.evaluator.functions)
        encoder.evaluator = self.evaluator.with_training_data(training_data)
        encoder._nodes, encoder._levels = self._nodes, self._levels
        return encoder

    def build_design(self, formula: Formula, *, allows_smooths: bool = False) -> Design:
        """Return the design columns of `formula`, and register its variables with this encoder.

        A caller that sets `allows_smooths` must penalise the columns of s().
        """
        for term in formula.terms:
            self._validate_smooth_term(term, allows_smooths)
        codings = tuple(
            self._build_coding(variable, formula.codes_logicals_as_factors)
            for variable in formula.variables
        )
        user_function_names = tuple(self.evaluator.functions)
        return expand_formula(formula, codings, self.training_data.n_rows, user_function_names)

    def is_smooth(self, variable: Node) -> bool:
        """Return whether `variable` calls s(), and no function of the user has that name."""
        return variable.is_call_to("s") and "s" not in self.evaluator.functions

    def _validate_smooth_term(self, term: Term, allows_smooths: bool) -> None:
        for call in filter(self.is_smooth, term):
            if not allows_smooths:
                raise InputError(
                    f"{call.text} can be used only in the main formula of a Regression.",
                    hint="Use a spline of fixed size, such as ns(x, 4).",
                )
            if len(term) > 1:
                raise InputError(
                    f"{format_term(term)}: s() cannot be in an interaction.",
                    hint="For a curve per level of g, write g + s(x, by=g).",
                )

    def build_matrix(self, columns: Sequence[DesignColumn], data: Dataset) -> FloatArray:
        """Return the values of `columns` on `data`, shape (len(columns), data.n_rows)."""
        limits.check_design_size(
            len(columns), data.n_rows, "This computation needs a dense column for every level."
        )
        max_numbers: dict[tuple[CodingKind, str], int] = {}
        for kind, source, number in (factor for column in columns for factor in column):
            max_numbers[kind, source] = max(number, max_numbers.get((kind, source), 0))
        blocks = {
            (kind, source): self._evaluate_block(kind, source, max_number, data)
            for (kind, source), max_number in max_numbers.items()
        }
        design_matrix = np.ones((len(columns), data.n_rows))
        for values, column in zip(design_matrix, columns, strict=True):
            for kind, source, number in column:
                block = blocks[kind, source]
                if kind == "level":
                    values *= block == number
                elif kind == "contrast":
                    values *= (block == number).astype(float) - (block == 0)
                else:
                    values *= block**number if kind == "power" else block[number]
        return design_matrix

    def get_level_codes(self, source: str, data: Dataset) -> IntArray:
        """Return each row's index into the training levels of the categorical variable `source`.

        Raises:
            InputError: If the variable is numeric in `data`, or has a level unseen in training.
        """
        values, levels = self._evaluate_source(source, data), self._levels[source]
        if levels is LOGICAL_LEVELS and not isinstance(values, Categories):
            numbers = self.evaluator.convert_to_numbers(self._nodes[source], values, data)
            if ((numbers == 0) | (numbers == 1)).all():
                return numbers.astype(int)
        if isinstance(values, Logical):
            values = convert_to_factor(values)
        if not isinstance(values, Categories):
            raise InputError(
                f"{source} held categories when fitted, but holds numbers in the new data."
            )
        level_codes = (values if values.levels == levels else values.recode_to_levels(levels)).codes
        if (level_codes < 0).any():
            row = int(level_codes.argmin())
            level, location = values.levels[values.codes[row]], data.format_row_location(row)
            raise InputError(
                f"{source} is {level!r} in {location}, a level that the model was not fitted to."
            )
        return level_codes

    def compute_category_codes(self, design: Design) -> dict[str, IntArray]:
        """Return a code for each training row's combination of levels in each categorical term.

        A key is the sorted categorical variables of a term, joined by colons.
        """
        codes_by_term: dict[str, IntArray] = {}
        if not self._levels:
            return codes_by_term
        for term in dict.fromkeys(design.terms):
            sources = sorted(variable.text for variable in term if variable.text in self._levels)
            if sources:
                level_codes = [
                    self.get_level_codes(source, self.training_data) for source in sources
                ]
                level_counts = [len(self._levels[source]) for source in sources]
                codes_by_term[":".join(sources)] = np.ravel_multi_index(level_codes, level_counts)
        return codes_by_term

    def _build_coding(self, variable: Node, codes_logicals_as_factors: bool) -> Coding:
        if variable.is_call_to("poly", "polym"):
            return self._build_polynomial_coding(variable)
        if variable.is_call_to("cbind"):
            sources = list(map(self._register_node, variable.args))
            products = tuple((ColumnFactor("power", source, 1),) for source in sources)
            return Coding("power", variable.text, range(0), tuple(sources), products=products)
        source = self._register_node(variable)
        if self.is_smooth(variable):
            return self._build_smooth_coding(source)
        if variable.is_call_to("bs", "ns"):
            n_columns = self._get_spline_basis(source).n_columns
            return Coding("spline", source, range(n_columns), range(1, n_columns + 1))
        values = self._evaluate_source(source, self.training_data)
        if isinstance(values, Logical) and codes_logicals_as_factors:
            self._levels.setdefault(source, LOGICAL_LEVELS)
            values = convert_to_factor(values)
        if isinstance(values, Categories):
            suffixes = tuple(f"[{level}]" for level in values.levels)
            return Coding("level", source, range(len(suffixes)), suffixes, values.is_ordered)
        base, exponent = _split_power(variable)
        return Coding("power", self._register_node(base), range(exponent, exponent + 1), ("",))

    def _build_smooth_coding(self, source: str) -> Coding:
        """Code s() as mgcv does: one copy per level of a `by` factor, or times a `by` number."""
        basis = self.get_smooth_basis(source)
        numbers = range(int(basis.is_cyclic), basis.penalised_count + 1)
        functions: list[DesignColumn] = [(ColumnFactor("smooth", source, n),) for n in numbers]
        multipliers: dict[str, DesignColumn] = {"": ()}
        if (by := basis.arguments.by) is not None:
            values = self._evaluate_source(self._register_node(by), self.training_data)
            if isinstance(values, Categories):
                multipliers = {
                    f"[{level}]": (ColumnFactor("level", by.text, number),)
                    for number, level in enumerate(values.levels)
                    if number or not values.is_ordered
                }
            else:
                multipliers = {"": (ColumnFactor("power", by.text, 1),)}
                functions.insert(0, ())
        products = tuple(
            (*function, *multiplier)
            for multiplier in multipliers.values()
            for function in functions
        )
        suffixes = tuple(
            f"{level}.{index + 1}" for level in multipliers for index in range(len(functions))
        )
        if not products:
            raise InputError(f"In {source}, the ordered factor `by` needs two levels or more.")
        return Coding("smooth", source, range(0), suffixes, products=products)

    def _build_polynomial_coding(self, call: Node) -> Coding:
        variables, options = split_polynomial_arguments(call)
        max_degree = 1
        if "degree" in options:
            max_degree = evaluate_basis_size(call, options["degree"], self.evaluator)
        is_raw = self.evaluator.evaluate_flag(options.get("raw"), call)
        kind: CodingKind = "power" if is_raw else "orthogonal"
        sources = list(map(self._register_node, variables))
        if len(sources) == 1:
            return Coding(kind, sources[0], range(1, max_degree + 1), range(1, max_degree + 1))
        n_columns = comb(len(sources) + max_degree, max_degree) - 1
        if n_columns > limits.DESIGN_COLUMNS:
            raise InputError(f"{call.text} has more than {limits.DESIGN_COLUMNS:,} columns.")
        degrees = _list_multivariate_degrees(len(sources), max_degree)
        products = tuple(
            tuple(
                ColumnFactor(kind, source, degree)
                for source, degree in zip(sources, row, strict=True)
                if degree
            )
            for row in degrees
        )
        suffixes = tuple(".".join(map(str, row)) for row in degrees)
        return Coding(kind, call.text, range(0), suffixes, products=products)

    def _evaluate_block(
        self, kind: CodingKind, source: str, max_degree: int, data: Dataset
    ) -> AnyArray:
        """Return the values from which all the factors of one `kind` and `source` are computed.

        They are level codes or numbers, shape (n_rows,), or a basis, shape (n_functions, n_rows).
        `max_degree` applies only to orthogonal polynomials.
        """
        if kind in ("level", "contrast"):
            return self.get_level_codes(source, data)
        if kind == "spline":
            spline_basis = self._get_spline_basis(source)
            return spline_basis.evaluate_at(
                self.evaluator.evaluate_numeric_column(spline_basis.variable, data)
            )
        if kind == "smooth":
            smooth_basis = self.get_smooth_basis(source)
            if data is self.training_data:
                return smooth_basis.evaluate_at(None)
            variable = smooth_basis.arguments.variable
            return smooth_basis.evaluate_at(self.evaluator.evaluate_numeric_column(variable, data))
        if kind == "power":
            return self._evaluate_numeric_source(source, data)
        polynomial_basis = self._get_polynomial_basis(source)
        if data is self.training_data:
            return polynomial_basis.evaluate_at_training_values(max_degree)
        return polynomial_basis.evaluate_at(self._evaluate_numeric_source(source, data), max_degree)

    def _register_node(self, node: Node) -> str:
        """Store `node` under its text, and return that text as its `source`."""
        self._nodes[node.text] = node
        return node.text

    def _get_polynomial_basis(self, source: str) -> PolynomialBasis:
        if source not in self._polynomial_bases:
            x = self._evaluate_numeric_source(source, self.training_data)
            self._polynomial_bases[source] = PolynomialBasis(x, self.training_data.frequencies)
        return self._polynomial_bases[source]

    def get_smooth_basis(self, source: str) -> SmoothBasis:
        """Return the basis of the call to s() whose text is `source`."""
        if source not in self._smooth_bases:
            self._smooth_bases[source] = SmoothBasis.from_call(self._nodes[source], self.evaluator)
        return self._smooth_bases[source]

    def _get_spline_basis(self, source: str) -> SplineBasis:
        if source not in self._spline_bases:
            self._spline_bases[source] = SplineBasis.from_call(self._nodes[source], self.evaluator)
        return self._spline_bases[source]

    def _evaluate_source(self, source: str, data: Dataset) -> Column | Logical:
        """Evaluate `source`. On the training data, cache the result and record its levels."""
        if data is not self.training_data:
            return self.evaluator.evaluate_variable(self._nodes[source], data)
        if source not in self._training_columns:
            values = self.evaluator.evaluate_variable(self._nodes[source], data)
            if isinstance(values, Categories):
                values = values.drop_unused_levels()
                self._levels.setdefault(source, values.levels)
            self._training_columns[source] = values
        return self._training_columns[source]

    def _evaluate_numeric_source(self, source: str, data: Dataset) -> FloatArray:
        values = self._evaluate_source(source, data)
        return self.evaluator.convert_to_numbers(self._nodes[source], values, data)


def _list_multivariate_degrees(variable_count: int, max_degree: int) -> list[tuple[int, ...]]:
    """List the degrees of each product of total degree 1 to `max_degree`, in R's order."""
    degrees = [
        tuple(map(indices.count, range(variable_count)))
        for indices in combinations_with_replacement(range(variable_count + 1), max_degree)
    ]
    return sorted(filter(any, degrees), key=lambda row: row[::-1])


def _split_power(variable: Node) -> tuple[Node, int]:
    """Return the base and the exponent of I(x^3), or (`variable`, 1) for any other expression."""
    if variable.is_call_to("I") and variable.args and variable.args[0].is_call_to("^"):
        base, exponent = variable.args[0].args
        if exponent.text.isdecimal() and len(exponent.text) < 3 and int(exponent.text) > 0:
            return base, int(exponent.text)
    return variable, 1
