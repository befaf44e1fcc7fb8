"""The machine's limits, how near the kernel comes to them, and what its inner loop compiles to."""

import re
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from tuner.ranking.kernel.lanes import LANES, add, add_product, load, store

from benchmarks import STUDIES
from benchmarks.searches import time_search, variant_of
from benchmarks.tables import markdown
from tuner.ranking.kernel import counting as kernel
from tuner.ranking.kernel.tree import END, Words
from tuner.spec.weights import WEIGHT_STEPS

_compiled_anew = numba.njit(error_model="numpy", _nrt=False)


def run(data: Path, work: Path) -> str:
    memory, lanes = np.ones(1 << 27), np.zeros((8, LANES), np.float32)
    bandwidth = memory.nbytes / _best(memory.max)
    peak = 8 * LANES * 10**7 / _best(lambda: _multiply_and_add(lanes, 10**7))

    count, calls = kernel._count_index, []

    def timed(index: kernel.RankIndex, generation: kernel.Generation, *rest: Any) -> None:
        began = time.perf_counter()
        count(index, generation, *rest)
        if generation.all_weights.max() < WEIGHT_STEPS:  # not a single factor
            calls.append((time.perf_counter() - began, (index, generation, *rest)))

    with patch.object(kernel, "_count_index", timed):
        timing = time_search(variant_of(STUDIES / "amazon-sports.toml", data / "amazon-sports", work))
    seconds, log_scores = sum(call[0] for call in calls), _log_scores_read([call[1] for call in calls])

    # Code that Numba loads from its cache can't be inspected.
    fresh = _compiled_anew(count.py_func)
    fresh.compile(count.signatures[0])
    registers = re.findall(r"vfmadd\d+ps\s.*%([xyz]mm)", fresh.inspect_asm(fresh.signatures[0]))
    rows = [
        ["The kernel's share of a reference trial", f"{seconds / (timing.trial * timing.n_trials):.0%}"],
        [
            "Its multiply-adds",
            f"{log_scores * LANES / seconds / 1e9:.0f} G/s, of the core's {peak / 1e9:.0f} G/s",
        ],
        [
            "Its reading of log scores",
            f"{4 * log_scores / seconds / 1e9:.1f} GB/s, of the core's {bandwidth / 1e9:.0f} GB/s",
        ],
        [
            "Packed multiply-adds in its assembly",
            f"{len(registers)}, on {', '.join(sorted(set(registers)))} registers",
        ],
    ]
    return markdown(["Figure", "Measured"], rows)


def _log_scores_read(calls: list[tuple[Any, ...]]) -> int:
    """Repeats the calls in a copy of the kernel that keeps a tally, in the last place of its queue."""
    eight_scores = kernel._eight_scores

    def tallied(tree: Words, node: int, generation: kernel.Generation, start: int, stride: int) -> Any:
        column = node + 1
        while tree[column] != END:
            generation.queue[-1] += 8
            column += stride
        return eight_scores(tree, node, generation, start, stride)

    callers = ("_count_leaf", "_count_branch", "_count_tree", "_count_index")
    copies = {name: _compiled_anew(getattr(kernel, name).py_func) for name in callers}
    total = 0
    with patch.multiple(kernel, _eight_scores=_compiled_anew(tallied), **copies):
        for index, generation, *rest in calls:
            queue = np.zeros(len(generation.queue) + 1, np.uint32)
            kernel._count_index(index, generation._replace(queue=queue), *rest)
            total += int(queue[-1])
    return total


def _best(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=5))


@numba.njit
def _multiply_and_add(rows: np.ndarray, rounds: int) -> None:
    a, b, c, d = load(rows, 0), load(rows, 1), load(rows, 2), load(rows, 3)
    e, f, g, h = load(rows, 4), load(rows, 5), load(rows, 6), load(rows, 7)
    w = add(a, h)
    for _ in range(rounds):
        a, b, c, d = add_product(a, w, w), add_product(b, w, w), add_product(c, w, w), add_product(d, w, w)
        e, f, g, h = add_product(e, w, w), add_product(f, w, w), add_product(g, w, w), add_product(h, w, w)
    store(rows, 0, add(add(add(a, b), add(c, d)), add(add(e, f), add(g, h))))
