"""The variables that are missing in other rows than their columns are.

R drops a row if a variable is missing, not if a column is. So `is.na(x)` keeps the rows in which x
is missing, and `cut(x, c(0, 1, 5))` loses those outside its breaks.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from whichmodel.base.arrays import BoolArray
from whichmodel.core.table.columns import get_missing_mask
from whichmodel.core.table.dataset import Dataset
from whichmodel.formulas.bases import split_polynomial_arguments
from whichmodel.formulas.evaluation import Evaluator
from whichmodel.formulas.functions.registry import bind_arguments
from whichmodel.formulas.functions.vectors import SUMMARY_FUNCTIONS
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.values import find_missing, get_array


def iterate_row_expressions(variable: Node) -> Iterator[Node]:
    """Yield `variable`, or the expressions that it expands if it is a basis."""
    if variable.is_call_to("poly", "polym"):
        yield from split_polynomial_arguments(variable)[0]
    elif variable.is_call_to("bs", "ns"):
        yield bind_arguments(variable)[0]["x"]
    elif variable.is_call_to("s", "Surv"):
        yield from variable.children
    else:
        yield from variable.args if variable.is_call_to("cbind") else (variable,)


def _accepts_missing(node: Node) -> bool:
    """Return whether `node` itself can have a value where an argument is missing."""
    if node.is_call_to("pmin", "pmax", "factor", "ordered"):
        return not {"na.rm", "exclude"}.isdisjoint(bind_arguments(node)[0])
    return node.is_call_to("is.na", "addNA", "ifelse", "%in%", "&", "|")


def _creates_missing(node: Node) -> bool:
    """Return whether `node` itself is designed to be missing for some complete rows."""
    if node.is_call_to("factor", "ordered"):
        return not {"levels", "exclude"}.isdisjoint(bind_arguments(node)[0])
    return node.is_call_to("cut") or (node.kind == "logical" and node.value == "nan")


def _requires_complete_rows(node: Node) -> bool:
    """Return whether `node` is a summary that would be missing if any row were."""
    is_numeric_summary = node.is_call_to(*SUMMARY_FUNCTIONS) and not node.is_call_to(
        "unique", "levels"
    )
    return is_numeric_summary and "na.rm" not in bind_arguments(node)[0]


def has_own_missing_rows(expression: Node, user_function_names: Collection[str]) -> bool:
    """Return whether the rows to drop for `expression` must be found by evaluating it."""
    nodes = list(expression.iterate_nodes())
    if any(node.is_call_to(*user_function_names) for node in nodes):
        return False
    return not any(map(_requires_complete_rows, nodes)) and any(
        _accepts_missing(node) or _creates_missing(node) for node in nodes
    )


def accepts_missing_columns(expression: Node) -> bool:
    """Return whether `expression` can have a value in a row where one of its columns is missing."""
    return any(map(_accepts_missing, expression.iterate_nodes()))


def find_missing_rows(expressions: Sequence[Node], data: Dataset) -> dict[str, BoolArray]:
    """Map the text of each of `expressions` to a mask of the rows to drop for it.

    An undefined value, such as the logarithm of a negative number, is an error in the fit and is
    not masked, unless the expression is designed to be missing in some rows.
    """
    evaluator, masks = Evaluator(data, {}), {}
    for expression in expressions:
        with np.errstate(all="ignore"):
            values = evaluator.evaluate_node(expression, data)
        if get_array(values).shape != (data.n_rows,):
            continue
        mask = find_missing(values)
        columns = (data[name] for name in expression.get_column_names())
        is_incomplete = np.any([get_missing_mask(column) for column in columns], axis=0)
        if not accepts_missing_columns(expression):
            mask &= ~is_incomplete  # These rows are reported under their column.
        elif not any(map(_creates_missing, expression.iterate_nodes())):
            mask &= is_incomplete
        masks[expression.text] = mask
    return masks
