"""The raw scores of one study's folds: mapped from disk where they are stored, and otherwise computed.

A *variant* is a factor with one choice from each list that changes its raw scores. The store's folder has:

    split-<key>/      the folds, and small measurements such as ranks
    <variant's key>/  a file of raw scores for each shard
    fit-<key>/        a fit's arrays, which workers share
"""

import math
import socket
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple, cast

from numpy.typing import NDArray

from factors.candidates.lists import CandidateLists, ListRequests
from factors.data import Attribute, Indices, Training
from factors.errors import TunerError
from factors.factor import Scale
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.folds import Answers, Fold, Folds, ItemRequests, NextRequests, Phase, Requests, StaleFold
from factors.histories import Histories
from factors.rules import ItemRules
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.scaling import Column, Scaling, span_of_row
from tuner.spec.weights import Choices
from tuner.store.arrayfile import DamagedStoreError, is_sound, read_arrays, write_arrays
from tuner.store.keyed import KeyedFactor, KeyedFactors, defined_for
from tuner.store.snapshot import Snapshot, read_snapshot

FIT_LAYOUT = 2  # Raise it when a built-in kind's fit holds other arrays, though its scores are the same.

# The only classes that a stored snapshot of the folds may name.
_CLASSES = (
    Folds,
    Fold,
    StaleFold,
    Requests,
    NextRequests,
    ItemRequests,
    ListRequests,
    Answers,
    Training,
    CandidateLists,
    Histories,
    Attribute,
    ItemRules,
)


class Shard(NamedTuple):
    """A block of one fold's requests. Their scores are computed together, and stored in one file."""

    fold: int  # its number in `Folds.all`
    in_fold: range  # the requests' numbers in that fold
    in_phase: range  # their numbers among all the requests of the fold's phase


class _MappedFit(NamedTuple):
    path: Path
    training: int  # its fold's entry in `Folds.fits`


class Store:
    """Gives the folds, fits and raw scores of one split, and keeps fits in memory until they are forgotten.

    `key` is the folds' fingerprint, and `data` the folder that the study's paths are relative to. A store is
    pickled as its folder and key alone, and each worker opens it once.
    """

    def __init__(self, folder: Path, key: str, data: Path = Path()) -> None:
        self.folder, self.key, self._data = folder, key, data
        self.split_folder = folder / f"split-{key}"
        # These three are indexed by the keys of the variants that were fitted together.
        self._fitted: dict[tuple[str, ...], FittedFactor] = {}
        self._mapped: dict[tuple[str, ...], _MappedFit] = {}
        self._locks: dict[tuple[str, ...], RLock] = {}
        self._spans: dict[str, list[float]] = {}  # each variant's typical span, by the factor's fingerprint

    @classmethod
    def of(cls, folder: Path, folds: Folds) -> "Store":
        """Makes a store for folds that are in memory. Nothing is written until `share_folds`."""
        store = cls(folder.absolute(), _snapshot(folds).fingerprint)
        store.folds = folds
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_in_worker, (self.folder, self.key)

    @cached_property
    def folds(self) -> Folds:
        path = self.split_folder / "folds"
        try:
            return cast(Folds, read_snapshot(path, self.key, {"data": self._data}, _CLASSES))
        except FileNotFoundError:
            raise self._not_here(path) from None

    def has_folds(self) -> bool:
        """Whether the folds are on the disk, and undamaged."""
        return is_sound(self.split_folder / "folds", self.key)

    def folds_bytes(self) -> int:
        return _snapshot(self.folds).n_bytes

    def share_folds(self) -> None:
        """Writes the folds for workers to map."""
        if not self.has_folds():
            _snapshot(self.folds).write(self.split_folder / "folds", self.key)

    def recall(self, name: str) -> NDArray[Any] | None:
        """The array that `remember` kept under this name, if any."""
        path = self.split_folder / name
        return read_arrays(path, name)[0]["array"] if is_sound(path, name) else None

    def remember(self, name: str, array: NDArray[Any]) -> None:
        """Keeps a measurement, so that a finished study reports again at once."""
        with suppress(TunerError):  # It is only a cache: a full or read-only disk still gets its answer.
            write_arrays(self.split_folder / name, name, {"array": array})

    def shards(self, phase: Phase) -> list[Shard]:
        """Divides the phase's requests into shards, in order."""
        shards, first = [], 0
        for number, fold in zip(self.folds.numbers(phase), self.folds.of(phase), strict=True):
            shards += [Shard(number, b, range(first + b.start, first + b.stop)) for b in fold.blocks()]
            first += len(fold.requests)
        return shards

    def requests(self, shard: Shard) -> Requests:
        return self.folds.all[shard.fold].requests[shard.in_fold.start : shard.in_fold.stop]

    def shard_files(self, factor: KeyedFactor, shard: Shard) -> list[tuple[Path, str]]:
        """The path and key of each variant's file. The key covers the requests in it, and its layout."""
        if factor.is_same_for_everyone:
            name = requests = f"everyone-{fingerprint(Rows._fields)}"
        else:
            identity = self.requests(shard).identity()
            requests = fingerprint(*identity, factor.live_values[shard.fold], Rows._fields)
            name = f"{self.folds.phase_of(shard.fold)}-{shard.in_fold.start}-{requests}"
        return [(self.folder / key / name, f"{key}/{requests}") for key in factor.keys[shard.fold]]

    def fit_file(self, factor: KeyedFactor, fold: int) -> tuple[Path, str]:
        """The path and key of the file in which the factor's fit for this fold is shared."""
        key = fingerprint(factor.keys[fold], FIT_LAYOUT)
        return self.folder / f"fit-{key}" / "arrays", key

    def rows(self, factor: KeyedFactor, shard: Shard) -> list[Rows]:
        """Each variant's raw scores: mapped from the store, or else computed."""
        self._release_mapped_fits(lambda mapped: not mapped.path.exists())
        try:
            return [Rows(**read_arrays(*file)[0]) for file in self.shard_files(factor, shard)]
        except FileNotFoundError as error:
            if factor.factor is None:  # It came without its definition, so it can't be computed here.
                raise self._not_here(Path(error.filename)) from None
        return self.compute(factor, shard.fold, self.requests(shard))

    def compute(self, factor: KeyedFactor, fold: int, requests: Requests) -> list[Rows]:
        """Each variant's raw scores for any requests, from the fits for this fold."""
        variants: dict[int, Rows] = {}
        for group, positions in factor.fit_groups:
            # Costly factors include users' own code, which may not be safe in threads.
            with self._lock(group.keys[fold]) if group.is_costly else nullcontext():
                blocks = score_block(self.fitted(group, fold), requests.histories)
            variants.update(zip(positions, blocks, strict=True))
        return [variants[position] for position in range(len(variants))]

    def fitted(self, factor: KeyedFactor, fold: int) -> FittedFactor:
        """Maps the fit if it has been shared, and otherwise fits it and holds it until `forget_fit`.

        Here and in the other methods on fits, the factor is one of the `fit_groups`.
        """
        assert factor.factor is not None
        keys, file = factor.keys[fold], self.fit_file(factor, fold)
        with self._lock(keys):
            if (fitted := self._fitted.get(keys)) is None:
                self._release_mapped_fits(lambda mapped: mapped.training != self.folds.fits[fold])
                defined = defined_for(factor.factor, self.folds, fold)
                try:
                    fitted = self._fitted[keys] = FittedFactor.from_arrays(defined, read_arrays(*file)[0])
                    self._mapped[keys] = _MappedFit(file[0], self.folds.fits[fold])
                except (FileNotFoundError, NotADirectoryError, DamagedStoreError):
                    fitted = self._fitted[keys] = FittedFactor.fit(defined, self.folds.all[fold].train)
            return fitted

    def share_fit(self, factor: KeyedFactor, fold: int) -> None:
        """Writes a fit for all workers to map, unless the factor is slow to fit and has its scores stored."""
        if not factor.is_costly and not is_sound(*(file := self.fit_file(factor, fold))):
            write_arrays(*file, self.fitted(factor, fold).as_arrays())
            self.forget_fit(factor, fold)

    def bytes_of_fits(self) -> int:
        """The size of all the fits that are on the disk."""
        size = 0
        for path in self.folder.glob("fit-*/arrays"):
            with suppress(FileNotFoundError):  # Another run has just dropped it.
                size += path.stat().st_size
        return size

    def drop_fit(self, factor: KeyedFactor, fold: int) -> None:
        """Frees the fit's memory, and its room on the disk."""
        self.forget_fit(factor, fold)
        with suppress(OSError):
            self.fit_file(factor, fold)[0].unlink()

    def forget_fit(self, factor: KeyedFactor, fold: int) -> None:
        """Frees the fit's memory."""
        self._forget(factor.keys[fold])

    def scaling(self, factor: KeyedFactor, choices: Choices) -> Scaling:
        return scaling_of(factor, choices, self.typical_span(factor, choices))

    def typical_span(self, factor: KeyedFactor, choices: Choices) -> float | None:
        """What the global scale divides by: the mean span of a tuning request's scores. Otherwise None."""
        if factor.value_of("scale", choices) != "global":
            return None
        if factor.typical_span is not None:
            return factor.typical_span
        if factor.fingerprint not in self._spans:
            self._spans[factor.fingerprint] = self._mean_spans(factor)
        return self._spans[factor.fingerprint][factor.variant_of(choices)]

    def _mean_spans(self, factor: KeyedFactor) -> list[float]:
        spans = []
        for shard in self.shards("tune"):
            variants, requests = self.rows(factor, shard), self.requests(shard)
            for n in range(len(requests)):
                candidates = requests.candidates(n)
                spans.append([span_of_row(rows, n, candidates) for rows in variants])
        return [math.fsum(variant) / len(spans) for variant in zip(*spans, strict=True)]

    def _forget(self, keys: tuple[str, ...]) -> None:
        with self._lock(keys):
            self._fitted.pop(keys, None)
            self._mapped.pop(keys, None)

    def _release_mapped_fits(self, is_done_with: Callable[[_MappedFit], bool]) -> None:
        """Forgets some of the mapped fits, since a deleted file keeps its room while a process maps it."""
        for keys, mapped in self._mapped.copy().items():
            if is_done_with(mapped):  # No lock is taken, since the caller may hold another fit's.
                self._fitted.pop(keys, None)
                self._mapped.pop(keys, None)

    def _lock(self, keys: tuple[str, ...]) -> RLock:
        return self._locks.setdefault(keys, RLock())

    def _not_here(self, path: Path) -> TunerError:
        other = self.folder.is_dir() and any(self.folder.iterdir())
        return TunerError(
            f"A worker on {socket.gethostname()} {'sees another version of' if other else 'cannot see'} the "
            f"store {self.folder}: {path.relative_to(self.folder)} is not there. Mount the same folder "
            "at the same path on every machine, and run again."
        )


@dataclass(frozen=True)
class ShardScores:
    """One shard's requests, answers and raw scores. Each fit's are mapped or computed on first use."""

    store: Store
    factors: KeyedFactors
    shard: Shard
    _variants: dict[int, list[Rows]] = field(default_factory=dict)  # by the id of their group

    @cached_property
    def requests(self) -> Requests:
        return self.store.requests(self.shard)

    def answers(self, n: int) -> Indices:
        """The items that answer the shard's n-th request."""
        return self.store.folds.all[self.shard.fold].answers.of(self.shard.in_fold[n])

    def rows(self, factor: str, choices: Choices) -> Rows:
        group, position = self.factors[factor].group_of(choices)
        if id(group) not in self._variants:
            self._variants[id(group)] = self.store.rows(group, self.shard)
        return self._variants[id(group)][position]

    def scaling(self, factor: str, choices: Choices) -> Scaling:
        return self.store.scaling(self.factors[factor], choices)

    def columns(self, factor: str) -> Sequence[Column]:
        """All the factor's columns, in order."""
        every_choice = self.factors[factor].all_choices()
        return [Column(self.rows(factor, choices), self.scaling(factor, choices)) for choices in every_choice]


def scaling_of(factor: KeyedFactor, choices: Choices, typical_span: float | None = None) -> Scaling:
    scale, floor = cast(Scale, factor.value_of("scale", choices)), factor.value_of("floor", choices)
    return Scaling(scale, float(floor), typical_span or 0.0)


def _snapshot(folds: Folds) -> Snapshot:
    return Snapshot(folds, {"data": folds.tune[0].train.folder})


@lru_cache(maxsize=1)
def _open_in_worker(folder: Path, key: str) -> Store:
    return Store(folder, key)
