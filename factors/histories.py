"""What some users have done: the events that a factor is fitted on, or is asked about."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.fingerprint import fingerprint
from factors.mapping import read_only

MOST_KINDS = 20  # A weight with more distinct values than this is a measurement, and not a kind of event.


class Expression(NamedTuple):
    """SQL that is worked out for each event as the log is read."""

    key: str  # where the study file has it
    sql: str
    is_condition: bool  # or else a weight
    needed_where: str | None = None  # a condition; a weight may be anything for the other events
    missing: tuple[float, ...] = ()  # for a column of candidates, the numbers that mean "no score"
    retrieves: bool = True  # for a column of candidates, whether a row with a score in it was retrieved


def exclusion_expressions(exclude_seen: bool | str) -> list[Expression]:
    """Lists the SQL condition in `exclude_seen`, if it is one."""
    return [Expression("split.exclude_seen", exclude_seen, True)] if isinstance(exclude_seen, str) else []


@dataclass(frozen=True)
class Histories:
    """Some users' events. The n-th user's are the entries `starts[n]:starts[n + 1]`, by item and then time.

    `users` has shape (users,), and `starts` (users + 1,). `items`, `steps` and each of the `values` have
    shape (events,). A pair is one user and one item, however many events they have. A stranger is a user whom
    the factors were not fitted on.
    """

    users: NDArray[np.int32]  # each one's index among the training users, or -1 for a stranger
    starts: NDArray[np.int32]
    items: NDArray[np.int32]
    n_items: int
    steps: NDArray[np.int32] | None = None  # the rank of each event's time; None with no time order
    # How many seconds before the cut each step was, so `elapsed[steps]` has each event's. None with no dates.
    elapsed: NDArray[np.float64] | None = None
    values: dict[str, NDArray[Any]] = field(default_factory=dict)  # each `Expression`'s results, by its SQL
    exclude_seen: bool | str = True  # which events rule their item out: all, none, or by a condition
    exclude_current: bool = False  # whether the items of a history's latest moment are ruled out too
    extended: bool | NDArray[np.bool_] = False  # whether a user has events since the fit: all, or (users,)
    unfiltered: "Histories | None" = None  # the histories that `where` made these from

    def of(self, rows: NDArray[np.integer]) -> "Histories":
        """Some of the histories. Row -1 stands for a stranger, whose history is empty."""
        if len(rows) == 1 and rows[0] >= 0:  # A served request can't spare the time to copy.
            row = int(rows[0])
            first, end = self.starts[row : row + 2].tolist()
            starts = np.array([0, end - first], np.int32)
            return self.keeping(slice(first, end), users=self.users[row : row + 1], starts=starts)
        starts, events = self.events_of(rows)
        return self.keeping(events, users=np.where(rows < 0, np.int32(-1), self.users[rows]), starts=starts)

    def events_of(self, rows: NDArray[np.integer]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """Returns `starts` and `events`: the n-th row's events are `events[starts[n]:starts[n + 1]]`.

        `events` are positions in `items` and `steps`. Row -1 has none.
        """
        firsts = self.starts[rows]
        lengths = np.maximum(self.starts[rows + 1] - firsts, 0)  # Row -1 ends before it starts.
        starts = np.append(np.int32(0), lengths.cumsum(dtype=np.int32))
        return starts, np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)

    def one_for_each_item(self) -> "Histories":
        """For each item, the history of a stranger who has just had the most usual kind of event with it."""
        count, usual = self.n_items, usual_values(self.values)
        return replace(
            self,
            users=np.full(count, -1, np.int32),
            starts=np.arange(count + 1, dtype=np.int32),
            items=np.arange(count, dtype=np.int32),
            steps=None if self.steps is None else np.zeros(count, np.int32),
            elapsed=None if self.elapsed is None else np.zeros(1),
            values={sql: np.full(count, usual[sql], column.dtype) for sql, column in self.values.items()},
        )

    def where(self, condition: str | None) -> "Histories":
        """Keeps the events that meet a condition. `ruled_out` still sees all of them."""
        if condition is None:
            return self
        events = np.flatnonzero(self.values[condition])
        return self.keeping(events, starts=events.searchsorted(self.starts).astype(np.int32), unfiltered=self)

    def items_of(self, n: int) -> NDArray[np.int32]:
        """The distinct items in the n-th history."""
        return self.pair_items[self.pair_starts[n] : self.pair_starts[n + 1]]

    def ruled_out(self, n: int) -> NDArray[np.int32]:
        """The items that the n-th user may not be recommended."""
        whole = self.unfiltered or self
        events = slice(whole.starts[n], whole.starts[n + 1])
        if isinstance(self.exclude_seen, str):
            seen = whole.items[events][whole.values[self.exclude_seen][events]]
        else:
            seen = whole.items[events] if self.exclude_seen else whole.items[:0]
        return np.append(seen, whole.current_items(n)) if self.exclude_current else seen

    def current_items(self, n: int) -> NDArray[np.int32]:
        """The items at the latest moment of the n-th history, which must have a time order."""
        assert self.steps is not None
        events = slice(self.starts[n], self.starts[n + 1])
        steps = self.steps[events]
        return self.items[events][np.flatnonzero(steps == steps.max(initial=0))]

    def idle_seconds(self, n: int) -> float:
        """The seconds from the n-th history's last event to the cut. It is NaN with no dates or no event."""
        if self.steps is None or self.elapsed is None or self.starts[n] == self.starts[n + 1]:
            return np.nan
        return float(self.elapsed[self.steps[self.starts[n] : self.starts[n + 1]].max()])

    @cached_property
    def matrix(self) -> csr_array:
        """Users × items, with a float32 1 for each pair and sorted indices."""
        return self.as_matrix(np.ones(len(self.pair_items), np.float32))

    def as_matrix(self, of_pairs: NDArray[Any]) -> csr_array:
        """Puts values of shape (pairs,) into a matrix of shape (users, items)."""
        return csr_array((of_pairs, self.pair_items, self.pair_starts), shape=(len(self.users), self.n_items))

    @property
    def pair_items(self) -> NDArray[np.int32]:
        """Each user's distinct items. The n-th user's are at `pair_starts[n]:pair_starts[n + 1]`."""
        return self._pairs[1]

    @property
    def pair_starts(self) -> NDArray[np.int32]:
        """Where each user's pairs start, with shape (users + 1,)."""
        return self._pairs[0]

    def summed_by_pair(self, of_events: NDArray[np.float64]) -> NDArray[np.float64]:
        """Adds up values of shape (events,) into shape (pairs,)."""
        from factors.pairs import summed

        return summed(read_only(np.asarray(of_events, np.float64)), self._pairs[2])

    @cached_property
    def age(self) -> NDArray[np.int32] | None:
        """Has shape (pairs,): 0 for the user's newest pairs, 1 for those of the time before, and so on."""
        return self._ages(self.pair_starts, self._pairs[2][1:])

    @cached_property
    def event_age(self) -> NDArray[np.int32] | None:
        """Has shape (events,): how many of the user's distinct times are newer than each event."""
        return self._ages(self.starts, np.arange(1, len(self.items) + 1, dtype=np.int32))

    @cached_property
    def fingerprint(self) -> str:
        """Covers the events and their times, but not their `values`."""
        return fingerprint(self.starts, self.items, self.steps, self.elapsed)

    @cached_property
    def _pairs(self) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
        from factors.pairs import find_pairs  # Numba is slow to import, and some commands never need it.

        return find_pairs(read_only(self.starts), read_only(self.items))

    def _ages(self, starts: NDArray[np.int32], ends: NDArray[np.int32]) -> NDArray[np.int32] | None:
        from factors.pairs import ages

        return None if self.steps is None else ages(read_only(starts), read_only(self.steps), ends)

    def keeping(self, events: NDArray[np.intp] | slice, **changes: Any) -> "Histories":
        """Returns a copy with only these events. `changes` replaces fields, and must include `starts`."""
        steps = None if self.steps is None else self.steps[events]
        values = {sql: column[events] for sql, column in self.values.items()}
        return self.changed(items=self.items[events], steps=steps, values=values, **changes)

    def changed(self, **changes: Any) -> "Histories":
        """Does what `dataclasses.replace` does, in a fifth of the time."""
        other, own = object.__new__(Histories), vars(self)
        vars(other).update(zip(_FIELDS, map(own.__getitem__, _FIELDS), strict=True), **changes)
        return other


_FIELDS = tuple(Histories.__dataclass_fields__)


def usual_values(values: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """The conditions and weights of the most usual kind of event. Each array has an entry for each event.

    That kind is the most frequent combination of conditions, and among its events the most frequent of each
    weight in turn. A weight that is a measurement, such as a price, takes its median there.
    """
    if not values:
        return {}
    kinds = np.zeros(len(next(iter(values.values()))), np.intp)
    conditions = {sql: column for sql, column in values.items() if column.dtype == bool}
    for met in conditions.values():
        kinds = 2 * kinds + met
        kinds = (np.cumsum(np.bincount(kinds) > 0) - 1)[kinds]  # renumbered without gaps
    events = np.flatnonzero(kinds == np.bincount(kinds).argmax())
    usual = {sql: float(met[events[0]]) for sql, met in conditions.items()}
    for sql in sorted(values.keys() - conditions.keys()):
        weights = values[sql][events]
        distinct, counts = np.unique(weights, return_counts=True)
        if len(distinct) > MOST_KINDS:
            usual[sql] = float(np.median(weights))
        else:
            usual[sql] = float(distinct[counts.argmax()])
            events = events[weights == usual[sql]]
    return usual
