"""Every built-in function by its R name, and the static checks of a call to one."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache

from whichmodel.base.errors import InputError
from whichmodel.base.text_formatting import suggest_choice
from whichmodel.formulas.functions.dates import DATE_FUNCTIONS
from whichmodel.formulas.functions.factors import CATEGORICAL_FUNCTIONS, CONVERSION_FUNCTIONS
from whichmodel.formulas.functions.logical import LOGICAL_FUNCTIONS
from whichmodel.formulas.functions.numeric import NUMERIC_FUNCTIONS
from whichmodel.formulas.functions.text import TEXT_FUNCTIONS
from whichmodel.formulas.functions.vectors import SUMMARY_FUNCTIONS, VECTOR_FUNCTIONS
from whichmodel.formulas.lags import split_lag_name
from whichmodel.formulas.signatures import VARIADIC, Signature, read_signature
from whichmodel.formulas.syntax import Node
from whichmodel.formulas.values import Value


def _return_argument(x: Value) -> Value:
    return x


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("(", "I"), _return_argument),
    **NUMERIC_FUNCTIONS,
    **LOGICAL_FUNCTIONS,
    **CATEGORICAL_FUNCTIONS,
    **CONVERSION_FUNCTIONS,
    **TEXT_FUNCTIONS,
    **DATE_FUNCTIONS,
    **VECTOR_FUNCTIONS,
    **SUMMARY_FUNCTIONS,
}

SPECIAL_SIGNATURES = {
    "scale": Signature(("x", "center", "scale"), ("x",)),
    "Surv": Signature(("time", "event"), ("time",)),
    "cbind": Signature(("x", VARIADIC), ("x",)),
    **dict.fromkeys(("poly", "polym"), Signature(("x", VARIADIC, "degree", "raw"), ("x",))),
    "bs": Signature(("x", "df", "knots", "degree", "intercept", "Boundary.knots"), ("x",)),
    "s": Signature(
        ("x", VARIADIC, "k", "fx", "bs", "m", "by", "xt", "id", "sp", "pc", "knots"), ("x",)
    ),
    "ns": Signature(("x", "df", "knots", "intercept", "Boundary.knots"), ("x",)),
}
"""The functions that the evaluator or the encoder implements."""


@lru_cache(maxsize=4096)
def bind_arguments(call: Node) -> tuple[dict[str, Node], tuple[Node, ...]]:
    """Return the named and the variadic arguments of a call to a built-in. Do not modify them."""
    signature = SPECIAL_SIGNATURES.get(call.value) or read_signature(FUNCTIONS[call.value])
    return signature.bind_arguments(call)


def validate_calls(node: Node, user_function_names: Collection[str]) -> None:
    """Raise `InputError` if `node` calls an unknown function, or has an unknown argument."""
    for call in node.iterate_nodes():
        name = call.value
        if call.kind == "name" and "lag" in user_function_names and split_lag_name(name):
            raise InputError(
                "lag() is built in, so the function of that name in `functions` cannot be called.",
                hint="Rename your function, or remove it to use the built-in one.",
            )
        if len(dict(call.keywords)) < len(call.keywords):
            ((keyword, _),) = Counter(keyword for keyword, _ in call.keywords).most_common(1)
            raise InputError(f"In {call.text}, {name}() got {keyword!r} twice.")
        if call.kind != "call" or name in user_function_names:
            continue
        if name in ("te", "ti", "t2"):
            raise InputError(
                f"{call.text} is a tensor product smooth, which is not supported.",
                hint="Use s(x) + s(z), s(x, by=z), or an interaction such as ns(x, 3) * ns(z, 3).",
            )
        if name not in FUNCTIONS and name not in SPECIAL_SIGNATURES:
            names = (*FUNCTIONS, *SPECIAL_SIGNATURES, *user_function_names)
            choices = sorted(choice for choice in names if choice[0].isalpha())
            raise InputError(
                f"A formula cannot call {name}().",
                hint=f"{suggest_choice(name, choices)} In Python, pass your own in `functions`.",
            )
        bind_arguments(call)


def depends_on_other_rows(node: Node, user_function_names: Collection[str]) -> bool:
    """Return whether `node` in one row may depend on other rows, as any user function may."""
    return any(
        call.is_call_to("scale", *SUMMARY_FUNCTIONS, *user_function_names)
        for call in node.iterate_nodes()
    )


def varies_by_row(node: Node) -> bool:
    """Return whether `node` reads a column other than through a summary."""
    if node.is_call_to(*SUMMARY_FUNCTIONS):
        return False
    return node.kind == "name" or any(map(varies_by_row, node.children))
