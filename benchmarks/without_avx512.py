"""Holds Numba, NumPy and its BLAS to AVX2, which takes a new process."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar
from unittest import mock

from llvmlite.binding import get_host_cpu_features

T = TypeVar("T")


def has_avx512() -> bool:
    return bool(get_host_cpu_features().get("avx512f"))


def with_avx2(function: Callable[..., T], *arguments: object) -> T:
    environment = {
        "NUMBA_CPU_FEATURES": get_host_cpu_features().flatten().replace("+avx512", "-avx512"),
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "OPENBLAS_CORETYPE": "Haswell",
    }
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
