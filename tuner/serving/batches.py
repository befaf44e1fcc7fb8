"""Makes many users' lists, a block of users at a time, and on all cores if that is worth starting workers.

The workers are processes, since about half of a list's time is spent in Python, where threads take turns.
They map the fitted factors from one temporary file, and so share that memory.
"""

import pickle
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple, Self

import loky
import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import TunerError
from factors.folds import block_size
from factors.histories import Histories
from factors.memory import free_memory
from tuner.execution.workers import local_workers
from tuner.ranking.blending import RankedList
from tuner.ranking.skyband import lasting
from tuner.rules.keeping import RuleKeeper
from tuner.serving.lists import Recommender, Request
from tuner.store.arrayfile import read_arrays, write_arrays

SECONDS_FOR_WORKER = 2.5  # A worker takes over a second to start, so it must get at least this much work.
TIMED_SECONDS = 0.2  # The time that is left is estimated from at least this much work.
BLOCKS_AHEAD = 4  # for each worker
WORKER_BYTES, BYTES_FOR_SCORE = 300e6, 8
LEAST_MAPPED_BYTES = 1 << 16
_KEY = "batch"


class BlockLists(NamedTuple):
    """The lists of a block of users, one after another."""

    lengths: NDArray[np.intp]  # (users,)
    items: NDArray[np.intp]  # (rows,)
    numbers: NDArray[np.float64]  # (1 + factors, rows): the score, and then the shares
    no_opinion: Mask  # (users,), as in `RankedList`
    n_breaking_rules: int

    @classmethod
    def of(cls, lists: Sequence[RankedList], share_names: Sequence[str]) -> Self:
        columns = [[found.scores for found in lists]]
        columns += [[found.shares.get(name, 0 * found.scores) for found in lists] for name in share_names]
        return cls(
            np.array([len(found.items) for found in lists]),
            np.concatenate([found.items for found in lists]),
            np.array([np.concatenate(column) for column in columns]),
            np.array([found.no_opinion for found in lists]),
            sum(bool(found.unmet_rules) for found in lists),
        )


@dataclass(frozen=True)
class Batch:
    """The lists that are asked for, and all that is needed to make them."""

    recommender: Recommender
    histories: Histories
    rows: Indices  # the histories that get a list; -1 stands for a stranger
    k: int
    wanted: Mask | None  # the items that may be listed
    share_names: Sequence[str]
    evaluated: Container[int]  # as for `Recommender.lists`

    @property
    def blocks(self) -> list[slice]:
        size = block_size(self.histories.n_items)
        return [slice(start, start + size) for start in range(0, len(self.rows), size)]

    def lists(self, block: slice) -> BlockLists:
        found = self.recommender.lists(self.histories.of(self.rows[block]), self._request, self.evaluated)
        return BlockLists.of(found, self.share_names)

    @cached_property
    def _request(self) -> Request:
        train, wanted = self.recommender.train, None if self.wanted is None else lasting(self.wanted)
        keeper = RuleKeeper(train.rules, train.allowed, wanted, is_lasting=True) if train.rules else None
        return Request(self.k, bool(self.share_names), wanted, keeper=keeper)


def make_lists(batch: Batch, most_workers: int | None, say: Callable[[str], None]) -> Iterator[BlockLists]:
    """Yields the lists of each of the batch's blocks in turn. They don't depend on who makes them."""
    left, most_workers = deque(batch.blocks), most_workers or _affordable_workers(batch)
    if left:  # The first block is not timed, because it also loads the compiled code.
        yield batch.lists(left.popleft())
    seconds, n_timed = 0.0, 0
    while left:
        worth_starting = seconds / n_timed * len(left) / SECONDS_FOR_WORKER if seconds > TIMED_SECONDS else 0
        if (n_workers := int(min(most_workers, worth_starting))) > 1:
            try:
                yield from _by_workers(batch, left, n_workers)
            except (BrokenExecutor, OSError, TunerError) as error:
                say(f"The workers failed, so this process goes on alone. {error}")
            most_workers = 1
        else:
            began = perf_counter()
            lists = batch.lists(left.popleft())
            seconds, n_timed = seconds + perf_counter() - began, n_timed + 1
            yield lists


def _affordable_workers(batch: Batch) -> int:
    """One for each core, as far as the memory would hold their blocks if every score existed."""
    n_items, terms = batch.histories.n_items, batch.recommender.blend.terms.values()
    n_personal = sum(not term.fitted.factor.is_same_for_everyone() for term in terms if term.fitted)
    worker_bytes = WORKER_BYTES + BYTES_FOR_SCORE * n_personal * block_size(n_items) * n_items
    return max(1, min(loky.cpu_count(), int(free_memory() / worker_bytes)))


def _by_workers(batch: Batch, left: deque[slice], n_workers: int) -> Iterator[BlockLists]:
    """Removes each block from `left` as it yields its lists. Workers keep only a little ahead of that."""
    with (
        TemporaryDirectory(prefix="tuner-", ignore_cleanup_errors=True) as folder,
        local_workers(n_workers, [__name__], {}) as workers,
    ):
        _write_batch(path := Path(folder, _KEY), batch)
        running: deque[Future[BlockLists]] = deque()
        while left:
            for n in range(len(running), min(BLOCKS_AHEAD * n_workers, len(left))):
                running.append(workers.anywhere.submit(_lists_of_block, path, left[n]))
            yield running.popleft().result()
            left.popleft()


def _write_batch(path: Path, batch: Batch) -> None:
    """Pickles it into a folder that only this user can open. Large arrays are kept apart, to be mapped."""
    buffers: list[pickle.PickleBuffer] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        # A small array then stays writable, so the code that was compiled for it serves the workers too.
        if not (is_small := buffer.raw().nbytes < LEAST_MAPPED_BYTES):
            buffers.append(buffer)
        return is_small

    pickled = pickle.dumps(replace(batch), protocol=5, buffer_callback=stays_inside)
    parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    write_arrays(path, _KEY, {str(n): np.frombuffer(part, np.uint8) for n, part in enumerate(parts)})


@lru_cache(maxsize=1)
def _read_batch(path: Path) -> Batch:
    pickled, *buffers = read_arrays(path, _KEY)[0].values()
    batch: Batch = pickle.loads(pickled.data, buffers=buffers)
    return batch


def _lists_of_block(path: Path, block: slice) -> BlockLists:
    return _read_batch(path).lists(block)
