"""The one way we call Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles on first call and caches on disk. No fast-math: reordered sums would break ties at random."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
