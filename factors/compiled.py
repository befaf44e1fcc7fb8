"""The one way we call Numba."""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np

from factors.fingerprint import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles on first call and caches on disk. No fast-math: reordered sums would break ties at random."""
    return _compile(function)


def compiled_without_nan(function: Function) -> Function:
    """For minima and maxima, which only vectorise on the promise that no value is NaN."""
    return _compile(function, fastmath={"nnan", "nsz"})


def compiled_inner(function: Function) -> Function:
    """For hot functions that allocate nothing: inlined into their callers, with no reference counting."""
    return _compile(function, _nrt=False, forceinline=True)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    # Numba watches only the function's own file, though it builds in whatever that calls.
    # It names the cache's files after the function, so the rest goes into the name.
    inputs = _inputs(sys.modules[function.__module__], set())
    function.__qualname__ += f"_{fingerprint(_source(sys.modules[__name__]), *inputs)}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder for the cache is writable
        return cast(Function, numba.njit(**options)(function))


def _inputs(module: ModuleType, seen: set[ModuleType]) -> Iterator[object]:
    """A module's source and constants, and those of the modules whose compiled code or tuples it imports."""
    seen.add(module)
    yield _source(module)
    for name, value in vars(module).items():
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, int | float | str | tuple | np.generic) and not name.startswith("__"):
            yield repr(value)
        elif (home := _home(value)) and home not in seen:
            yield from _inputs(home, seen)


def _home(value: Any) -> ModuleType | None:
    """The module of ours that the value is or comes from, if compiled code can use the value."""
    if isinstance(value, ModuleType):
        name = value.__name__
    elif type(value).__module__.startswith("numba.") or hasattr(value, "_fields"):
        name = value.__module__
    else:
        return None
    return sys.modules[name] if name.partition(".")[0] in ("factors", "tuner") else None


@cache
def _source(module: ModuleType) -> str:
    return Path(module.__file__ or "").read_text(encoding="utf-8")
