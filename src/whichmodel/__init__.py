"""Which of these models? Cross-validation, AIC, BIC and Bayesian LOO, with a plain verdict.

Each name is imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whichmodel.public import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module 'whichmodel' has no attribute {name!r}")
    public = import_module("whichmodel.public")
    if name not in (*public.__all__, "__all__"):
        raise AttributeError(f"module 'whichmodel' has no attribute {name!r}")
    return getattr(public, name)


def __dir__() -> list[str]:
    return list(import_module("whichmodel.public").__all__)
