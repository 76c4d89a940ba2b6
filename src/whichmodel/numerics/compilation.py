"""The decorators that compile every kernel. Importing this module loads numba."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, cast

from numba import njit


class KernelOptions(TypedDict, total=False):
    """The options of `numba.njit` that differ between kernels."""

    fastmath: set[str]
    error_model: Literal["python", "numpy"]


def compile_kernel[**Arguments, Result](
    **options: Unpack[KernelOptions],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that compiles with numba's `options`, with a disk cache if possible."""

    def compile_function(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        try:
            kernel = njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Neither the installation nor the home directory is writable.
            kernel = njit(nogil=True, **options)(function)
        return cast(Callable[Arguments, Result], kernel)

    return compile_function


# The type stubs of numba omit the wrapper and runtime options.
_FAST_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compile_fast_kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Compile a kernel whose arithmetic may be reordered. NaN and infinity keep their meaning."""
    return compile_kernel(**_FAST_OPTIONS)(function)


def compile_view_kernel[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Compile a fast kernel that allocates no array, and so need not count references to views."""
    options: dict[str, Any] = _FAST_OPTIONS | {"_nrt": False}
    return compile_kernel(**options)(function)


def compile_kernel_callee[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Compile a function that only fast kernels call, and that allocates no array.

    Reference counting is disabled, because it would double the cost of a small EM step. No Python
    wrapper is generated, because it would double the compilation time.
    """
    options: dict[str, Any] = _FAST_OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}
    return cast(Callable[Arguments, Result], njit(None, **options)(function))
