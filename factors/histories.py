"""What some users have done: the events that a factor is fitted on, or is asked about."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.fingerprint import fingerprint
from factors.runs import first_of_run, run_starts


class Expression(NamedTuple):
    """SQL that is worked out for each event as the log is read."""

    key: str  # where the study file has it
    sql: str
    is_condition: bool  # or else a weight
    needed_where: str | None = None  # a condition; a weight may be anything for the other events


def exclusion_expressions(exclude_seen: bool | str) -> list[Expression]:
    return [Expression("split.exclude_seen", exclude_seen, True)] if isinstance(exclude_seen, str) else []


@dataclass(frozen=True)
class Histories:
    """The n-th user's events are the entries `starts[n]:starts[n + 1]`, sorted by item and then by time."""

    users: NDArray[np.int32]  # each one's index among the training users, or -1 for a stranger
    starts: NDArray[np.int32]
    items: NDArray[np.int32]
    n_items: int
    steps: NDArray[np.int32] | None = None  # the rank of each event's time; None with no time order
    elapsed: NDArray[np.float64] | None = None  # for each step, seconds until the cut; None with no calendar
    values: dict[str, NDArray[Any]] = field(default_factory=dict)  # of each event, by an expression's SQL
    exclude_seen: bool | str = True  # which events rule their item out: all, none, or by a condition
    extended: bool = False  # with events that came after the factors were fitted
    unfiltered: "Histories | None" = None  # before `where`

    def of(self, rows: NDArray[np.integer]) -> "Histories":
        """Some of the histories. Row -1 stands for a stranger, whose history is empty."""
        firsts = self.starts[rows]
        lengths = np.maximum(self.starts[rows + 1] - firsts, 0)
        starts = np.append(np.int32(0), lengths.cumsum(dtype=np.int32))
        events = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
        return self._keeping(events, users=np.where(rows < 0, np.int32(-1), self.users[rows]), starts=starts)

    def where(self, condition: str | None) -> "Histories":
        if condition is None:
            return self
        events = np.flatnonzero(self.values[condition])
        return self._keeping(
            events, starts=events.searchsorted(self.starts).astype(np.int32), unfiltered=self
        )

    def items_of(self, n: int) -> NDArray[np.int32]:
        """The distinct items in the n-th history."""
        return self.pair_items[self.pair_starts[n] : self.pair_starts[n + 1]]

    def ruled_out(self, n: int) -> NDArray[np.int32]:
        """The items that the n-th user may not be recommended."""
        whole = self.unfiltered or self
        events = slice(whole.starts[n], whole.starts[n + 1] if self.exclude_seen else 0)
        items = whole.items[events]
        return items[whole.values[self.exclude_seen][events]] if isinstance(self.exclude_seen, str) else items

    @cached_property
    def matrix(self) -> csr_array:
        """Users × items, with a float32 1 for each pair and sorted indices."""
        return self.as_matrix(np.ones(len(self.pair_items), np.float32))

    def as_matrix(self, of_pairs: NDArray[Any]) -> csr_array:
        return csr_array((of_pairs, self.pair_items, self.pair_starts), shape=(len(self.users), self.n_items))

    @cached_property
    def pair_items(self) -> NDArray[np.int32]:
        """Each user's distinct items. The n-th user's are at `pair_starts[n]:pair_starts[n + 1]`."""
        return self.items[self._first_of_pair]

    @cached_property
    def pair_starts(self) -> NDArray[np.int32]:
        return np.append(np.int32(0), self._first_of_pair.cumsum(dtype=np.int32))[self.starts]

    def summed_by_pair(self, of_events: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.add.reduceat(of_events, np.flatnonzero(self._first_of_pair))

    @cached_property
    def age(self) -> NDArray[np.int32] | None:
        """For each pair's latest event: 0 at the user's newest time, 1 at the time before, and so on."""
        latest = np.roll(self._first_of_pair, -1)
        return None if self.steps is None else _ages(self.pair_starts, self.steps[latest])

    @cached_property
    def event_age(self) -> NDArray[np.int32] | None:
        """The same for each event."""
        return None if self.steps is None else _ages(self.starts, self.steps)

    @cached_property
    def fingerprint(self) -> str:
        """Of the events and their times, without `values`."""
        return fingerprint(self.starts, self.items, self.steps, self.elapsed)

    @cached_property
    def _first_of_pair(self) -> NDArray[np.bool_]:
        firsts = np.append(run_starts(self.items), True)
        firsts[self.starts] = True
        return firsts[:-1]

    def _keeping(self, events: NDArray[np.intp], **changes: Any) -> "Histories":
        steps = None if self.steps is None else self.steps[events]
        values = {sql: column[events] for sql, column in self.values.items()}
        return replace(self, items=self.items[events], steps=steps, values=values, **changes)


def _ages(starts: NDArray[np.int32], steps: NDArray[np.int32]) -> NDArray[np.int32]:
    """How many of the user's distinct times are newer than each entry's."""
    users = np.repeat(np.arange(len(starts) - 1), starts[1:] - starts[:-1])
    newest_first = np.argsort((users << 32) - steps)
    moments = np.cumsum(run_starts(users, steps[newest_first]), dtype=np.int32)
    ages = np.empty(len(users), dtype=np.int32)
    ages[newest_first] = moments - first_of_run(moments, run_starts(users))
    return ages
