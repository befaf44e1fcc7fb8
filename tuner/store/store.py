"""Reads one split's raw scores, a shard of users at a time."""

import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, cast

from numpy.typing import NDArray

from factors.data import Holdout, HoldoutName, Indices, Split, Training
from factors.errors import InputError, TunerError
from factors.factor import Factor, Scale, Scorer
from factors.fingerprint import fingerprint
from tuner.ranking.log_scores import Column, candidates_of
from tuner.ranking.rows import Rows, as_rows
from tuner.ranking.scaling import Scaling, span_of_row
from tuner.spec.weights import Choices
from tuner.store.arrayfile import is_sound, read_arrays, write_arrays
from tuner.store.keyed import KeyedFactor
from tuner.store.split_file import read_split_file, split_fingerprint, write_split_file


def block_size(train: Training) -> int:
    """Users scored at once: enough to spread the cost of a call, few enough to bound dense blocks."""
    return max(8, min(256, (1 << 23) // len(train.allowed)))


def score_block(factor: Factor, scorer: Scorer, users: Indices) -> list[Rows]:
    """Each variant's raw scores."""
    blocks = [as_rows(scores) for scores in scorer(users)]
    if not all(block.values.max(initial=0) < math.inf for block in blocks):
        raise InputError(f'A factor of kind "{factor.kind}" gave NaN or infinity. Check its options.')
    return blocks


class Store:
    """In a task it travels as a path and a fingerprint, and each worker opens it once."""

    def __init__(self, folder: Path, key: str) -> None:
        self.folder, self.key = folder, key
        self.split_folder = folder / f"split-{key}"
        self._scorers: dict[tuple[str, ...], Scorer] = {}
        self._spans: dict[str, float] = {}
        self._locks: dict[tuple[str, ...], Lock] = {}

    @classmethod
    def of(cls, folder: Path, split: Split) -> "Store":
        store = cls(folder.absolute(), split_fingerprint(split))
        store.split = split
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_in_worker, (self.folder, self.key)

    @cached_property
    def split(self) -> Split:
        try:
            return read_split_file(self.split_folder / "split", self.key)
        except FileNotFoundError:
            raise self._not_here(self.split_folder / "split") from None

    def share_split(self) -> None:
        if not is_sound(self.split_folder / "split", self.key):
            write_split_file(self.split_folder / "split", self.key, self.split)

    def recall(self, name: str) -> NDArray[Any] | None:
        """What `remember` kept, so that a finished study reports again at once."""
        path = self.split_folder / name
        return read_arrays(path, name)[0]["array"] if is_sound(path, name) else None

    def remember(self, name: str, array: NDArray[Any]) -> None:
        with suppress(TunerError):  # only a cache: a full or read-only disk still gets its answer
            write_arrays(self.split_folder / name, name, {"array": array})

    def shards(self, holdout: HoldoutName) -> range:
        return range(-(-len(self.split.holdout(holdout).users) // block_size(self.split.train)))

    def shard(self, holdout: HoldoutName, shard: int) -> Holdout:
        size = block_size(self.split.train)
        return self.split.holdout(holdout).part(shard * size, (shard + 1) * size)

    def shard_files(self, factor: KeyedFactor, holdout: HoldoutName, shard: int) -> list[tuple[Path, str]]:
        """The path and key of each variant's file. The key covers the very users in it."""
        users = fingerprint(self.shard(holdout, shard).users)
        return [(self.folder / key / f"{holdout}-{shard}-{users}", f"{key}/{users}") for key in factor.keys]

    def rows(self, factor: KeyedFactor, holdout: HoldoutName, shard: int) -> list[Rows]:
        """Each variant's raw scores: mapped from the store, or else computed."""
        try:
            return [Rows(**read_arrays(*file)[0]) for file in self.shard_files(factor, holdout, shard)]
        except FileNotFoundError as error:
            if factor.factor is None:
                raise self._not_here(Path(error.filename)) from None
        return self.compute(factor, self.shard(holdout, shard).users)

    def compute(self, factor: KeyedFactor, users: Indices) -> list[Rows]:
        assert factor.factor is not None
        with self._locks.setdefault(factor.keys, Lock()):
            if factor.keys not in self._scorers:
                self._scorers[factor.keys] = factor.factor.fit(self.split.train)
            scorer = self._scorers[factor.keys]
            if factor.fitted_once:  # users' code may not be safe in threads
                return score_block(factor.factor, scorer, users)
        return score_block(factor.factor, scorer, users)

    def forget_model(self, factor: KeyedFactor) -> None:
        self._scorers.pop(factor.keys, None)

    def columns(
        self, factor: KeyedFactor, choices: Sequence[Choices], holdout: HoldoutName, shard: int
    ) -> list[Column]:
        rows, columns = self.rows(factor, holdout, shard), []
        for choice in choices:
            scale, floor = cast(Scale, factor.value_of("scale", choice)), factor.value_of("floor", choice)
            scaling = Scaling(scale, float(floor), self.typical_span(factor, choice) or 0.0)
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
                candidates = candidates_of(self.split.train, user)
                spans.append([span_of_row(rows, row, candidates) for rows in variants])
        return [math.fsum(variant) / len(spans) for variant in zip(*spans, strict=True)]

    def _not_here(self, path: Path) -> TunerError:
        other = self.folder.is_dir() and any(self.folder.iterdir())
        return TunerError(
            f"A worker on {socket.gethostname()} {'sees another version of' if other else 'cannot see'} the "
            f"store {self.folder}: {path.relative_to(self.folder)} is not there. Mount the same folder "
            "at the same path on every machine, and run again."
        )


@lru_cache(maxsize=1)
def _open_in_worker(folder: Path, key: str) -> Store:
    return Store(folder, key)
