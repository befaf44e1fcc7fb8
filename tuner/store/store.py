"""Reads one split's raw scores, a shard of users at a time."""

import math
import socket
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, cast

from numpy.typing import NDArray

from factors.candidates.lists import Lists
from factors.data import Attribute, Holdout, HoldoutName, Indices, Split, Training
from factors.errors import TunerError
from factors.factor import Scale
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.histories import Histories
from tuner.ranking.log_scores import Column
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.scaling import Scaling, span_of_row
from tuner.spec.blend import for_testing
from tuner.spec.weights import Choices
from tuner.store.arrayfile import DamagedStoreError, is_sound, read_arrays, write_arrays
from tuner.store.keyed import KeyedFactor
from tuner.store.snapshot import Snapshot, read_snapshot

Shard = tuple[HoldoutName, int]


def block_size(train: Training) -> int:
    """Users scored at once: enough to spread the cost of a call, few enough to bound dense blocks."""
    return max(8, min(256, (1 << 23) // train.usual_candidates))


class Store:
    """In a task it travels as a path and a fingerprint, and each worker opens it once."""

    def __init__(self, folder: Path, key: str, data: Path = Path()) -> None:
        self.folder, self.key, self._data = folder, key, data
        self.split_folder = folder / f"split-{key}"
        self._fitted: dict[tuple[str, ...], FittedFactor] = {}
        self._mapped: dict[tuple[str, ...], Path] = {}  # where those of the fits are from
        self._spans: dict[str, float] = {}
        self._locks: dict[tuple[str, ...], RLock] = {}

    @classmethod
    def of(cls, folder: Path, split: Split) -> "Store":
        store = cls(folder.absolute(), _snapshot(split).fingerprint)
        store.split = split
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_in_worker, (self.folder, self.key)

    @cached_property
    def split(self) -> Split:
        path, classes = self.split_folder / "split", (Split, Holdout, Training, Lists, Histories, Attribute)
        try:
            return cast(Split, read_snapshot(path, self.key, {"data": self._data}, classes))
        except FileNotFoundError:
            raise self._not_here(path) from None

    def has_split(self) -> bool:
        return is_sound(self.split_folder / "split", self.key)

    def split_bytes(self) -> int:
        return _snapshot(self.split).n_bytes

    def share_split(self) -> None:
        if not self.has_split():
            _snapshot(self.split).write(self.split_folder / "split", self.key)

    def recall(self, name: str) -> NDArray[Any] | None:
        """What `remember` kept, so that a finished study reports again at once."""
        path = self.split_folder / name
        return read_arrays(path, name)[0]["array"] if is_sound(path, name) else None

    def remember(self, name: str, array: NDArray[Any]) -> None:
        with suppress(TunerError):  # only a cache: a full or read-only disk still gets its answer
            write_arrays(self.split_folder / name, name, {"array": array})

    def shards(self, holdout: HoldoutName) -> range:
        whole = self.split.holdout(holdout)
        return range(-(-len(whole.users) // block_size(whole.train)))

    def places(self, holdout: HoldoutName, shard: int) -> range:
        """Where a shard's users are in the holdout."""
        whole = self.split.holdout(holdout)
        size = block_size(whole.train)
        return range(len(whole.users))[shard * size : (shard + 1) * size]

    def shard(self, holdout: HoldoutName, shard: int) -> Holdout:
        places = self.places(holdout, shard)
        return self.split.holdout(holdout).part(places.start, places.stop)

    def shard_files(self, factor: KeyedFactor, holdout: HoldoutName, shard: int) -> list[tuple[Path, str]]:
        """The path and key of each variant's file. The key covers the very users in it, and its layout."""
        users = fingerprint(self.shard(holdout, shard).users, Rows._fields)
        return [
            (self.folder / key / f"{holdout}-{shard}-{users}", f"{key}/{users}")
            for key in factor.keys_for(holdout)
        ]

    def fit_file(self, factor: KeyedFactor, holdout: HoldoutName) -> tuple[Path, str]:
        key = fingerprint(factor.keys_for(holdout))
        return self.folder / f"fit-{key}" / "arrays", key

    def rows(self, factor: KeyedFactor, holdout: HoldoutName, shard: int) -> list[Rows]:
        """Each variant's raw scores: mapped from the store, or else computed."""
        self._release_dropped_fits()
        try:
            return [Rows(**read_arrays(*file)[0]) for file in self.shard_files(factor, holdout, shard)]
        except FileNotFoundError as error:
            if factor.factor is None:
                raise self._not_here(Path(error.filename)) from None
        return self.compute(factor, holdout, self.shard(holdout, shard).users)

    def compute(self, factor: KeyedFactor, holdout: HoldoutName, users: Indices) -> list[Rows]:
        # Users' code may not be safe in threads.
        with self._lock(factor, holdout) if factor.fitted_once else nullcontext():
            histories = self.split.holdout(holdout).train.histories.of(users)
            return score_block(self.fitted(factor, holdout), histories)

    def fitted(self, factor: KeyedFactor, holdout: HoldoutName) -> FittedFactor:
        """Mapped where a fit has been shared, or else fitted now."""
        assert factor.factor is not None
        keys, file = factor.keys_for(holdout), self.fit_file(factor, holdout)
        defined = for_testing(factor.factor) if keys != factor.keys else factor.factor
        with self._lock(factor, holdout):
            if keys not in self._fitted:
                try:
                    self._fitted[keys] = FittedFactor.from_arrays(defined, read_arrays(*file)[0])
                    self._mapped[keys] = file[0]
                except (FileNotFoundError, NotADirectoryError, DamagedStoreError):
                    self._fitted[keys] = FittedFactor.fit(defined, self.split.holdout(holdout).train)
            return self._fitted[keys]

    def share_fit(self, factor: KeyedFactor, holdout: HoldoutName) -> None:
        """Writes a fit for all workers to map. One that is `fitted_once` has its scores stored instead."""
        if not factor.fitted_once and not is_sound(*(file := self.fit_file(factor, holdout))):
            write_arrays(*file, self.fitted(factor, holdout).as_arrays())
            self.forget_fit(factor, holdout)

    def drop_fit(self, factor: KeyedFactor, holdout: HoldoutName) -> None:
        self.forget_fit(factor, holdout)
        with suppress(OSError):  # it only frees room
            self.fit_file(factor, holdout)[0].unlink()

    def forget_fit(self, factor: KeyedFactor, holdout: HoldoutName) -> None:
        self._forget(factor.keys_for(holdout))

    def _forget(self, keys: tuple[str, ...]) -> None:
        with self._locks.setdefault(keys, RLock()):
            self._fitted.pop(keys, None)
            self._mapped.pop(keys, None)

    def _release_dropped_fits(self) -> None:
        """A deleted file keeps its room on the disk while any process maps it."""
        for keys, path in self._mapped.copy().items():
            if not path.exists():
                self._forget(keys)

    def columns(
        self, factor: KeyedFactor, choices: Sequence[Choices], holdout: HoldoutName, shard: int
    ) -> list[Column]:
        return self.scaled(factor, choices, self.rows(factor, holdout, shard))

    def scaled(
        self,
        factor: KeyedFactor,
        choices: Sequence[Choices],
        rows: Sequence[Rows],
        typical_span: float | None = None,
    ) -> list[Column]:
        columns = []
        for choice in choices:
            scale, floor = cast(Scale, factor.value_of("scale", choice)), factor.value_of("floor", choice)
            span = self.typical_span(factor, choice) if typical_span is None else typical_span
            scaling = Scaling(scale, float(floor), span or 0.0)
            columns.append(Column(rows[factor.variant_of(choice)], scaling))
        return columns

    def typical_span(self, factor: KeyedFactor, choices: Choices) -> float | None:
        """What the global scale divides by: the mean hi − lo of the tuning users. None under other scales."""
        if factor.value_of("scale", choices) != "global":
            return None
        if factor.typical_span is not None:
            return factor.typical_span
        key = factor.keys[factor.variant_of(choices)]
        if key not in self._spans:
            self._spans |= zip(factor.keys, self._mean_spans(factor), strict=True)
        return self._spans[key]

    def _mean_spans(self, factor: KeyedFactor) -> list[float]:
        spans = []
        for shard in self.shards("tune"):
            variants = self.rows(factor, "tune", shard)
            for row, user in enumerate(self.shard("tune", shard).users):
                candidates = self.split.tune.train.candidates(user)
                spans.append([span_of_row(rows, row, candidates) for rows in variants])
        return [math.fsum(variant) / len(spans) for variant in zip(*spans, strict=True)]

    def _lock(self, factor: KeyedFactor, holdout: HoldoutName) -> RLock:
        return self._locks.setdefault(factor.keys_for(holdout), RLock())

    def _not_here(self, path: Path) -> TunerError:
        other = self.folder.is_dir() and any(self.folder.iterdir())
        return TunerError(
            f"A worker on {socket.gethostname()} {'sees another version of' if other else 'cannot see'} the "
            f"store {self.folder}: {path.relative_to(self.folder)} is not there. Mount the same folder "
            "at the same path on every machine, and run again."
        )


def _snapshot(split: Split) -> Snapshot:
    return Snapshot(split, {"data": split.tune.train.folder})


@lru_cache(maxsize=1)
def _open_in_worker(folder: Path, key: str) -> Store:
    return Store(folder, key)
