"""The statements about labels in lavaan's syntax: definitions (`:=`) and equalities (`==`)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from math import isnan, nan

from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import format_list, suggest_choice
from whichmodel.families.factor.specification.modifiers import evaluate_expression, list_labels
from whichmodel.formulas.lavaan_tokens import Token

_EQUALITY_HINT = "Write a == b, or a == 1."


@dataclass(frozen=True)
class LabelStatement:
    """A statement `left operator right`, whose `operator` is ":=" or "=="."""

    left: tuple[Token, ...]
    operator: str
    right: tuple[Token, ...]
    line: int

    def __str__(self) -> str:
        left, right = ("".join(token.text for token in side) for side in (self.left, self.right))
        return f"{left} {self.operator} {right}"


@dataclass(frozen=True)
class Definitions:
    """The defined parameters of a model.

    Attributes:
        statements: The definition of each name, in the written order.
        evaluation_order: The names, each after those that its definition uses.
    """

    statements: Mapping[str, LabelStatement]
    evaluation_order: tuple[str, ...]

    def compute_values(self, value_by_label: Mapping[str, float]) -> list[float]:
        """Return a value for each of `statements`, which is NaN outside its functions' domain."""
        values = dict(value_by_label)
        for name in self.evaluation_order:
            try:
                values[name] = evaluate_expression(self.statements[name].right, values)
            except InputError:
                values[name] = nan
        return [values[name] for name in self.statements]


@dataclass(frozen=True)
class Equalities:
    """The effect of the `==` statements.

    Attributes:
        representatives: For each label, the first label that it equals.
        fixed_values: The number that a label equals, for the labels that equal one.
    """

    representatives: Mapping[str, str]
    fixed_values: Mapping[str, float]


def resolve_definitions(
    statements: Sequence[LabelStatement], labels: Collection[str]
) -> Definitions:
    """Validate the `:=` among `statements`, given the `labels` of the model's parameters."""
    by_name: dict[str, LabelStatement] = {}
    for statement in (item for item in statements if item.operator == ":="):
        if [token.kind for token in statement.left] != ["name"]:
            raise InputError(f"Line {statement.line}: := needs one name on its left.")
        if (name := statement.left[0].text.strip("`")) in labels or name in by_name:
            raise InputError(
                f"Line {statement.line}: {name!r} is already a label or a defined parameter."
            )
        by_name[name] = statement
    known_values = dict.fromkeys((*labels, *by_name), nan)
    dependencies = {}
    for name, statement in by_name.items():
        used_labels = _list_known_labels(statement, statement.right, known_values)
        evaluate_expression(statement.right, known_values)  # Raises any syntax error.
        dependencies[name] = [label for label in used_labels if label in by_name]
    try:
        return Definitions(by_name, tuple(TopologicalSorter(dependencies).static_order()))
    except CycleError as error:
        names = format_list(map(repr, dict.fromkeys(error.args[1])))
        raise InputError(f"The definition of {names} is circular.") from error


def resolve_equalities(statements: Sequence[LabelStatement], labels: Collection[str]) -> Equalities:
    """Merge the `labels` that the `==` among `statements` equate, directly or through others."""
    representatives = {label: label for label in labels}
    assignments: list[tuple[str, float, LabelStatement]] = []
    defined_names = [item.left[0].text.strip("`") for item in statements if item.operator == ":="]
    for statement in (item for item in statements if item.operator == "=="):
        match [
            _parse_equality_side(statement, side, labels, defined_names)
            for side in (statement.left, statement.right)
        ]:
            case [str(first), str(second)]:
                kept, merged = representatives[first], representatives[second]
                for label, representative in representatives.items():
                    if representative == merged:
                        representatives[label] = kept
            case [str(label), float(value)] | [float(value), str(label)]:
                assignments.append((label, value, statement))
            case _:
                raise InputError(f"Line {statement.line}: {statement} has no label.")
    values: dict[str, float] = {}
    for label, value, statement in assignments:
        if values.setdefault(representatives[label], value) != value:
            raise InputError(f"Line {statement.line}: {statement} contradicts another equality.")
    fixed_values = {label: values[key] for label, key in representatives.items() if key in values}
    return Equalities(representatives, fixed_values)


def _parse_equality_side(
    statement: LabelStatement,
    side: Sequence[Token],
    labels: Collection[str],
    defined_names: Collection[str],
) -> str | float:
    """Return the label or the number that `side` consists of."""
    used_labels = _list_known_labels(statement, side, [*labels, *defined_names])
    if len(side) == 1 and used_labels and used_labels[0] in labels:
        return used_labels[0]
    if used_labels or isnan(value := evaluate_expression(side, {})):
        raise InputError(
            f"Line {statement.line}: {statement} constrains a function of the parameters, which is "
            "not supported.",
            _EQUALITY_HINT,
        )
    return value


def _list_known_labels(
    statement: LabelStatement, side: Sequence[Token], labels: Collection[str]
) -> list[str]:
    """Return the labels in `side`, or raise `InputError` if one is not among `labels`."""
    used_labels = list_labels(side)
    for label in used_labels:
        if label not in labels:
            raise InputError(
                f"Line {statement.line}: {statement} uses {label!r}, which labels no parameter.",
                suggest_choice(label, list(labels)) if labels else "Write labels as in y ~ a*x.",
            )
    return used_labels
