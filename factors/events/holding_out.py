"""The four kinds of split: what each user would lose and have held out, if drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask
from factors.errors import InputError
from factors.events.log import Log
from factors.events.options import SplitKind
from factors.events.runs import first_of_run, run_starts
from factors.tables.coding import coded
from factors.tables.options import FileForm
from factors.tables.table import table_of
from factors.tables.times import Times, read_times


@dataclass(frozen=True)
class Cut:
    """One entry for each event of the log."""

    dropped: Mask  # from training
    held_out: Mask


def kind_of_split(log: Log) -> SplitKind:
    kind = log.options.split.kind or ("last" if log.times else "random")
    if kind in ("last", "time") and log.times is None:
        raise InputError(
            f'split.kind = "{kind}" needs a time order, and {log.options.events.label} has no column "time". '
            'Set events.time, or events.ordered = true if the rows are in time order, or use kind = "random".'
        )
    return kind


def cut(log: Log, kind: SplitKind) -> Cut:
    kinds: dict[SplitKind, Callable[[Log], Cut]] = {
        "last": _last,
        "random": _random,
        "time": _time,
        "given": _given,
    }
    return kinds[kind](log)


def lots(ids: Sequence[str], seed: int, purpose: str) -> NDArray[np.uint64]:
    """A random number for each ID, which depends on no other ID and on no library's generator."""
    prefix = f"{purpose} {seed} "
    digests = b"".join(blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(digests, dtype="<u8")


def _last(log: Log) -> Cut:
    holdable = _holdable(log, log.steps)
    rows = latest_rows(log, holdable)
    newest_first = log.users[rows].astype(np.int64) * len(log.steps) - log.steps[rows]
    chosen = _first_n(log, rows[np.argsort(newest_first)])
    start = np.full(len(log.user_ids), len(log.steps), dtype=np.int32)
    np.minimum.at(start, log.users[chosen], log.steps[chosen])
    dropped = log.steps >= start[log.users]
    return Cut(dropped, dropped & holdable)


def _random(log: Log) -> Cut:
    seed = log.options.split.seed
    rows = latest_rows(log, _holdable(log, log.steps))
    users, items = log.users[rows], log.items[rows]
    lot = _scrambled(lots(log.user_ids, seed, "user")[users] ^ lots(log.item_ids, seed, "item")[items])
    held_out = np.zeros(len(log.users), dtype=bool)
    held_out[_first_n(log, rows[np.lexsort((lot, users))])] = True
    pairs = np.cumsum(run_starts(log.users, log.items))
    return Cut(np.isin(pairs, pairs[held_out]), held_out)


def _time(log: Log) -> Cut:
    dropped = log.steps >= _first_step_at(log)
    return Cut(dropped, dropped & _holdable(log, log.steps))


def _given(log: Log) -> Cut:
    # The test file comes after the events file, whatever their times say.
    moments = np.where(log.in_test_file, log.steps, np.int32(-1))
    return Cut(log.in_test_file, log.in_test_file & _holdable(log, moments))


def _holdable(log: Log, moments: Indices) -> Mask:
    """The events at which an item may be held out. Events that share the pair's first time are all first."""
    holdable = log.targets & log.allowed[log.items]
    if log.options.split.exclude_seen:
        starts = run_starts(log.users, log.items)
        first = np.minimum.reduceat(moments, np.flatnonzero(starts))
        holdable &= moments == first[np.cumsum(starts) - 1]
    return holdable


def latest_rows(log: Log, events: Mask) -> NDArray[np.intp]:
    """The latest of the given events for each user-item pair, sorted by user and item."""
    rows = np.flatnonzero(events)
    return rows[np.roll(run_starts(log.users[rows], log.items[rows]), -1)]


def _first_n(log: Log, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each user's first `split.n` of rows that are sorted by user."""
    place = np.arange(len(rows))
    return np.asarray(rows[place - first_of_run(place, run_starts(log.users[rows])) < log.options.split.n])


def _scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's last step, so that one user's order of items says nothing about another's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _first_step_at(log: Log) -> int:
    assert log.times is not None
    written = log.options.split.at
    at = _read_at(str(written), log.options.events.time_format)
    times, at = log.times.in_one_unit(at) or (log.times, at)
    step = int(np.searchsorted(times.values, at.values[0]))
    if times.are_dates != at.are_dates or not 0 < step < len(times.values):
        first, last = Times(times.values[[0, -1]], times.are_dates).labels()
        raise InputError(
            f"split.at: {written} does not divide the events, which run from {first} to {last}. "
            "Choose a time between those."
        )
    return step


def _read_at(text: str, time_format: str | None) -> Times:
    """Written like the events' times, or in any form that needs no time_format."""
    for form in (FileForm(time_format=time_format), FileForm()):
        with table_of({"at": coded([text])}, "split.at", "events", form, str) as table:
            try:
                return read_times(table, 0, np.ones(1, dtype=bool))
            except InputError:
                continue
    raise InputError(
        f'split.at: "{text}" is not a clear time. Write it as 2024-06-01 or 2024-06-01 12:00:00.'
    )
