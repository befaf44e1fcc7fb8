"""Runs tasks that need fitted factors. Building, testing and every other pass over the folds go through it.

Each fit, of one variant group on one fold's training events, is a task of its own. It writes its arrays to
the store, and the tasks that need it then start and map them. Fits stay for later passes while there is room.

A costly factor's fit may hold any object, so it stays in the memory of the process that uses it.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from factors.memory import free_memory
from tuner.execution.progress import Show
from tuner.execution.workers import Workers
from tuner.store.keyed import KeyedFactor
from tuner.store.store import Store

T = TypeVar("T")

MOST_KEPT_BYTES = 2e9  # of fits on the disk, where there are many windows
TASKS_A_WORKER = 2  # While so many are waiting, no further fit is started. That bounds the disk in use.
MEMORY_SHARE = 0.5  # of the free memory, for the costly fits that run at the same time
UNKNOWN_SHARE = 0.6  # of that, for a fit of unknown size, so that no two such fits run together


class Fit(NamedTuple):
    factor: KeyedFactor  # one of a factor's `fit_groups`
    fold: int

    @property
    def keys(self) -> tuple[str, ...]:
        return self.factor.keys[self.fold]


@dataclass(frozen=True)
class Task(Generic[T]):
    """An action, and the fits that it asks the store for."""

    action: Callable[[], T]
    fits: Sequence[Fit] = ()


def run_tasks(
    store: Store,
    tasks: Sequence[Task[T]],
    workers: Workers,
    show: Show = lambda done, total: None,
    *,
    is_wanted: Callable[[Fit], bool] = lambda fit: True,
    ahead: Sequence[Fit] = (),
) -> list[T]:
    """Returns the tasks' results in order, or raises the first error as soon as it occurs.

    Tasks that need the same fits should follow one another. After its last task, a fit is dropped unless it
    `is_wanted` later. The fits `ahead` are for a later pass: they queue behind, and are not awaited.
    """
    if tasks and workers.anywhere is not workers.here:
        store.share_folds()
    return _Pass(store, tasks, workers, is_wanted).run(show, ahead)


class _Pass(Generic[T]):
    """The state of one call of `run_tasks`. Tasks are known by their numbers, and fits by their keys."""

    def __init__(
        self, store: Store, tasks: Sequence[Task[T]], workers: Workers, is_wanted: Callable[[Fit], bool]
    ) -> None:
        self._store, self._tasks, self._workers, self._is_wanted = store, tasks, workers, is_wanted
        self._uses_left = Counter(fit.keys for task in tasks for fit in task.fits)
        self._is_used_once = {keys: count == 1 for keys, count in self._uses_left.items()}
        self._has_one_training = len({store.folds.fits[f.fold] for task in tasks for f in task.fits}) == 1
        self._fits: dict[tuple[str, ...], Future[None]] = {}  # all that were started
        self._fitting: set[Future[None]] = set()  # those of them that have not been seen to end
        self._waiting: list[int] = []  # tasks whose fits are being made
        self._running: dict[Future[T], int] = {}
        self._memory: dict[tuple[str, ...], float] = {}  # the share that each costly fit in use takes
        self._free_memory = max(MEMORY_SHARE * free_memory(), 1)
        self._kept_bytes = store.bytes_of_fits() if self._uses_left else 0
        fits = {fit.keys: fit for task in tasks for fit in task.fits}
        self._is_on_disk = {
            keys: keys not in workers.started_ahead and store.fit_file(*fit)[0].exists()
            for keys, fit in fits.items()
        }

    def run(self, show: Show, ahead: Sequence[Fit]) -> list[T]:
        # Tasks with costly fits wait for memory, and the others for workers, so each sort has its own queue.
        costly, others, results = deque[int](), deque[int](), dict[int, T]()
        for number, task in enumerate(self._tasks):
            (costly if any(fit.factor.is_costly for fit in task.fits) else others).append(number)
        show(0, len(self._tasks))
        while len(results) < len(self._tasks):
            self._waiting = [number for number in self._waiting if not self._start_if_fitted(number)]
            for queue in (costly, others):
                while queue and self._has_room_for(self._tasks[queue[0]]):
                    self._admit(queue.popleft())
            if ahead:
                self._workers.started_ahead.update({fit.keys: self._start_fit(fit) for fit in ahead})
                ahead = ()
            awaited: list[Future[Any]] = [*self._fitting, *self._running]
            for future in wait(awaited, return_when=FIRST_COMPLETED).done:
                result = future.result()
                self._fitting.discard(future)
                if future in self._running:
                    number = self._running.pop(future)
                    results[number] = result
                    self._release_fits(self._tasks[number])
                    show(len(results), len(self._tasks))
        return [results[number] for number in range(len(self._tasks))]

    def _has_room_for(self, task: Task[T]) -> bool:
        """Whether the workers, the disk and the memory can take the fits that the task would start."""
        if not self._running and not self._fitting:
            return True
        new = [fit for fit in task.fits if fit.keys not in self._memory and fit.keys not in self._fits]
        needed = sum(self._share_of_memory(fit) for fit in new if fit.factor.is_costly)
        if needed and self._memory and sum(self._memory.values()) + needed > 1:
            return False
        if all(fit.factor.is_costly or self._is_on_disk[fit.keys] for fit in new):
            return True
        return len(self._fitting) + len(self._running) < TASKS_A_WORKER * self._workers.size

    def _share_of_memory(self, fit: Fit) -> float:
        """How much of the memory for costly fits it takes. A cluster's workers have their own."""
        if (size := self._size_in_memory(fit)) is None:
            return UNKNOWN_SHARE
        return 0 if self._workers.remote else size / self._free_memory

    def _size_in_memory(self, fit: Fit) -> int | None:
        assert fit.factor.factor is not None
        return fit.factor.factor.fit_bytes(self._store.folds.all[fit.fold].train)

    def _admit(self, number: int) -> None:
        for fit in self._tasks[number].fits:
            if fit.factor.is_costly:
                self._memory.setdefault(fit.keys, self._share_of_memory(fit))
            elif fit.keys not in self._fits and not self._is_on_disk[fit.keys]:
                ahead = self._workers.started_ahead
                self._fits[fit.keys] = ahead.pop(fit.keys) if fit.keys in ahead else self._start_fit(fit)
                self._fitting.add(self._fits[fit.keys])
        if not self._start_if_fitted(number):
            self._waiting.append(number)

    def _start_fit(self, fit: Fit) -> Future[None]:
        return self._workers.anywhere.submit(make_fit, self._store, fit, self._workers.holds_store)

    def _start_if_fitted(self, number: int) -> bool:
        task, workers = self._tasks[number], self._workers
        if any(self._fits.get(fit.keys) in self._fitting for fit in task.fits):
            return False
        costly = [fit for fit in task.fits if fit.factor.is_costly]
        if workers.anywhere is workers.here or any(map(self._stays_here, costly)):
            future = workers.here.submit(task.action)
        elif costly:
            future = workers.anywhere.submit(_then_forget, task.action, self._store, costly)
        else:
            future = workers.anywhere.submit(task.action)
        self._running[future] = number
        return True

    def _stays_here(self, fit: Fit) -> bool:
        """Whether a costly fit must be made in this process."""
        # Only this process has the user's scores, and only its threads can share a fit that is in memory.
        if fit.factor.is_external or not self._is_used_once[fit.keys]:
            return True
        # A user's own slow model may rely on what the program has loaded, and is fitted alone in any case.
        return not self._workers.remote and self._size_in_memory(fit) is None

    def _release_fits(self, task: Task[T]) -> None:
        for fit in task.fits:
            self._uses_left[fit.keys] -= 1
            if not self._uses_left[fit.keys]:
                self._memory.pop(fit.keys, None)
                self._keep_or_drop(fit)

    def _keep_or_drop(self, fit: Fit) -> None:
        """A pass over one window keeps the fits that are wanted. One over many keeps files, up to a limit."""
        store, path = self._store, self._store.fit_file(*fit)[0]
        if not self._is_wanted(fit):
            store.drop_fit(*fit)
        elif not self._has_one_training:
            store.forget_fit(*fit)
            if not self._is_on_disk[fit.keys] and path.exists():
                self._kept_bytes += path.stat().st_size
                if self._kept_bytes > MOST_KEPT_BYTES:
                    store.drop_fit(*fit)


def make_fit(store: Store, fit: Fit, to_disk: bool) -> None:
    if to_disk:
        store.share_fit(*fit)
    else:
        store.fitted(*fit)


def _then_forget(action: Callable[[], T], store: Store, fits: Sequence[Fit]) -> T:
    try:
        return action()
    finally:
        for fit in fits:
            store.forget_fit(*fit)
