"""The one way we call Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Any:
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)


def compiled(function: Function) -> Function:
    """Compiles on first call and caches on disk. No fast-math: reordered sums would break ties at random."""
    return cast(Function, _compiler()(function))


def compiled_without_nan(function: Function) -> Function:
    """For minima and maxima, which only vectorise on the promise that no value is NaN."""
    return cast(Function, _compiler(fastmath={"nnan", "nsz"})(function))


def compiled_inner(function: Function) -> Function:
    """For hot functions that allocate nothing: inlined into their callers, with no reference counting."""
    return cast(Function, _compiler(_nrt=False, forceinline=True)(function))


@compiled
def warm_up() -> None:
    """Numba loads most of itself at a process's first compiled call, which may as well come early."""
