"""What a study evaluates: folds of requests.

A request is one question to a model: a history, and the items that may be listed. Its answers are the items
that were then chosen. A fold is some requests, with the events that the factors are fitted on for them.

A factor gives each request a row of scores. An *entry* is a place in that row. It is the item's number when
the whole catalogue is ranked, and the candidate's place in its list when given lists are reordered.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from factors.data import Indices, Mask, Training
from factors.fingerprint import fingerprint
from factors.histories import Histories

Phase = Literal["tune", "test", "stale"]
Selection = slice | NDArray[np.integer]

UNKNOWN_ITEM = -1  # An answer that no list can hold. It counts in a metric's divisor, and is never a hit.


def block_size(row_length: int) -> int:
    """How many requests to score at once: enough to spread a call's cost, and few enough to bound memory."""
    return max(64, min(256, (1 << 23) // row_length))


@dataclass(frozen=True)
class Requests:
    """Requests for a list from the whole catalogue, each with all of one user's history.

    Other kinds of request are subclasses. Histories are copied out only for the few requests that are being
    scored, so many requests can share the events.
    """

    events: Histories  # the source that the requests' histories are copied from
    rows: Indices  # (requests,): each one's row in `events`, or -1 for an empty history
    allowed: Mask  # (items,): those that may be recommended

    # What reports call one request, and the requests' histories.
    noun: ClassVar[str] = "user"
    histories_noun: ClassVar[str] = "histories"
    is_live: ClassVar[bool] = False  # whether the histories include events that came after the fit
    ranks_catalogue: ClassVar[bool] = True  # whether the entries are the catalogue's items

    @classmethod
    def of(cls, histories: Histories, allowed: Mask) -> Self:
        """A request for each of the histories."""
        requests = cls(histories, np.arange(len(histories.users), dtype=np.int32), allowed)
        vars(requests)["histories"] = histories  # There is nothing to copy out.
        return requests

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Selection) -> Self:
        return replace(self, rows=self.rows[selection].copy())

    @cached_property
    def histories(self) -> Histories:
        """A row for each request, as the factors score them."""
        return self.events.of(self.rows)

    def candidates(self, n: int) -> Mask:
        """Marks the entries that may be listed for the n-th request, with shape (entries,)."""
        candidates = self.allowed.copy()
        candidates[self.histories.ruled_out(n)] = False
        return candidates

    def items_at(self, n: int, entries: NDArray[np.intp]) -> NDArray[np.integer]:
        """The items at some entries in the n-th request's row of scores."""
        return entries

    @property
    def row_length(self) -> int:
        """About how many entries a request's row of scores has."""
        return len(self.allowed)

    @property
    def block_size(self) -> int:
        return block_size(self.row_length)

    def identity(self) -> list[object]:
        """What tells these requests from others with the same training events, to be fingerprinted."""
        return [self.rows]


@dataclass(frozen=True)
class NextRequests(Requests):
    """Requests at the moments at which users act. Each has all of its user's strictly earlier events.

    A step is a time's rank among the log's times. `events` also holds the events after the cut, for which
    `elapsed` is negative.
    """

    arrivals: Indices  # (events,): the step at which each becomes known; -1 for a training event
    moments: Indices  # (requests,): the step at which each is made
    events_fingerprint: str  # covers `events` and `arrivals`, but not the values of the factors' own SQL

    noun = "request"
    is_live = True

    def __getitem__(self, selection: Selection) -> Self:
        return replace(self, rows=self.rows[selection].copy(), moments=self.moments[selection])

    @cached_property
    def histories(self) -> Histories:
        """A row for each request, with the events that are known by its moment.

        As in a served model, time counts back from the fit, or from the history's last event if it is later.
        """
        source, numbers = self.events, np.arange(len(self))
        starts, events = source.events_of(self.rows)
        requests = numbers.repeat(np.diff(starts))  # the request that each of `events` is copied for
        is_earlier = self.arrivals[events] < self.moments[requests]
        requests, events = requests[is_earlier], events[is_earlier]
        histories = source.keeping(
            events,
            users=source.users[self.rows],
            starts=requests.searchsorted(np.append(numbers, len(self))).astype(np.int32),
            extended=np.isin(numbers, requests[self.arrivals[events] >= 0]),
        )
        if histories.steps is None or source.elapsed is None:
            return histories
        # `elapsed` is looked up by step, and each request counts back from its own present. So each distinct
        # pair of a request and a step becomes a new step.
        elapsed, present = source.elapsed[histories.steps], np.zeros(len(self))
        np.minimum.at(present, requests, elapsed)
        _, firsts, steps = np.unique(
            (requests << 32) + histories.steps, return_index=True, return_inverse=True
        )
        return replace(histories, steps=steps.astype(np.int32), elapsed=(elapsed - present[requests])[firsts])

    def identity(self) -> list[object]:
        return [self.rows, self.moments, self.events_fingerprint]


class ItemRequests(Requests):
    """Requests whose history is one item, as on its product page. `events` has a row for each item."""

    noun = "request"

    def identity(self) -> list[object]:
        return [self.rows, "items"]


@dataclass(frozen=True)
class Answers:
    """What was chosen after some requests. The n-th request's items are `items[starts[n]:starts[n + 1]]`."""

    starts: Indices  # (requests + 1,)
    items: Indices  # (answers,): entries in the request's row of scores, or UNKNOWN_ITEM
    users: Indices  # (requests,): a number that all of one user's requests share
    gains: NDArray[np.float32] | None = None  # (answers,): graded relevance; None if all are 1
    windows: Indices | None = None  # (requests,): the place of each one's fold, if several were joined

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        """Puts several folds' answers one after the other."""
        counts = np.concatenate([np.diff(part.starts) for part in parts])
        windows = np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts)))
        gains = None
        if any(part.gains is not None for part in parts):
            gains = np.concatenate([part.grades for part in parts])
        return cls(
            np.append(np.int32(0), counts.cumsum(dtype=np.int32)),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.users for part in parts]),
            gains,
            windows if len(parts) > 1 else None,
        )

    def __len__(self) -> int:
        """The number of requests."""
        return len(self.users)

    def span(self, n: int) -> slice:
        """Where the n-th request's answers are in `items`, and in arrays of that length."""
        return slice(self.starts[n], self.starts[n + 1])

    def of(self, n: int) -> Indices:
        """The n-th request's items."""
        # A slice of a mapped array is read-only, and Numba would compile a second version for that type.
        return self.items[self.span(n)].copy()

    @property
    def grades(self) -> NDArray[np.float32]:
        """The `gains`, or ones if there are none."""
        return np.ones(len(self.items), np.float32) if self.gains is None else self.gains

    @property
    def requests(self) -> NDArray[np.intp]:
        """The number of each answer's request, with shape (answers,)."""
        return np.arange(len(self)).repeat(np.diff(self.starts))

    def only(self, kept: Mask) -> "Answers":
        """Keeps some of the items, and the requests that have any of them."""
        requests, starts = np.unique(self.requests[kept], return_index=True)
        gains = None if self.gains is None else self.gains[kept]
        windows = None if self.windows is None else self.windows[requests]
        bounds = np.append(starts, kept.sum()).astype(np.int32)
        return Answers(bounds, self.items[kept], self.users[requests], gains, windows)


@dataclass(frozen=True)
class Fold:
    """Some requests and their answers, with what the factors are fitted on for them."""

    train: Training
    requests: Requests
    answers: Answers
    newcomers: "Fold | None" = None  # the requests that have no history at all, which are reported apart
    start: float | None = None  # of its window, in seconds since 1970

    def blocks(self) -> list[range]:
        """The numbers of the requests, in blocks that are scored together."""
        numbers, size = range(len(self.requests)), self.requests.block_size
        return [numbers[start : start + size] for start in numbers[::size]]

    def history_lengths(self) -> NDArray[np.int32]:
        """The number of distinct items in each request's history."""
        return np.concatenate([np.diff(histories.pair_starts) for _, histories in self._histories()])

    def repeats(self) -> Mask:
        """Marks the answers whose item is in their request's history, with shape (answers,)."""
        return self._answers_among(Histories.items_of)

    def reclicks(self) -> Mask:
        """Marks the answers whose item is at the latest time in their request's history."""
        return self._answers_among(Histories.current_items)

    def _answers_among(self, items_of: Callable[[Histories, int], Indices]) -> Mask:
        items = [items_of(histories, n) for block, histories in self._histories() for n in range(len(block))]
        requests = np.arange(len(items)).repeat(list(map(len, items)))
        return np.isin(
            (self.answers.requests << 32) + self.answers.items, (requests << 32) + np.concatenate(items)
        )

    def _histories(self) -> Iterator[tuple[range, Histories]]:
        for block in self.blocks():
            yield block, self.requests[block.start : block.stop].histories

    def identity(self) -> list[Any]:
        """What tells it from other folds with the same training events, to be fingerprinted."""
        gains = [] if self.answers.gains is None else [self.answers.gains]
        return [*self.requests.identity(), self.answers.starts, self.answers.items, *gains]


@dataclass(frozen=True, kw_only=True)
class StaleFold(Fold):
    """Some test requests again, with the training events of an earlier window."""

    lag: int  # The fit is at least this many windows older than the test's. Each lag has the same requests.
    age: float  # how many seconds older it is
    test_requests: Indices  # (requests,): each one's number among all the test requests


@dataclass(frozen=True)
class Folds:
    """The folds that choose the weights, those that measure them, and those that measure how a fit ages.

    Folds may share their `train`. Those that do follow one another within their phase.
    """

    tune: tuple[Fold, ...]
    test: tuple[Fold, ...]
    stale: tuple[StaleFold, ...] = ()
    has_one_cut: bool = False  # whether both phases train on the same events, even if their catalogues differ

    @cached_property
    def all(self) -> tuple[Fold, ...]:
        """The tuning, test and stale folds, in that order. A fold's number is its place here."""
        return self.tune + self.test + self.stale

    def of(self, phase: Phase) -> tuple[Fold, ...]:
        return {"tune": self.tune, "test": self.test, "stale": self.stale}[phase]

    def numbers(self, phase: Phase) -> range:
        """The numbers of the phase's folds."""
        first = {"tune": 0, "test": len(self.tune), "stale": len(self.tune) + len(self.test)}[phase]
        return range(first, first + len(self.of(phase)))

    def phase_of(self, fold: int) -> Phase:
        if fold in self.numbers("tune"):
            return "tune"
        return "test" if fold in self.numbers("test") else "stale"

    def answers(self, phase: Phase) -> Answers:
        """The answers of all the phase's folds, one after the other."""
        return self._answers[phase]

    @cached_property
    def fits(self) -> list[int]:
        """Names each fold's fit, by the number of the first fold that has the same training events."""
        first: dict[int, int] = {}
        return [first.setdefault(id(fold.train), number) for number, fold in enumerate(self.all)]

    def count_fits(self, phase: Phase) -> int:
        """How many times each factor must be fitted for the phase."""
        return len({self.fits[number] for number in self.numbers(phase)})

    @property
    def noun(self) -> str:
        return self.tune[0].requests.noun

    @property
    def refits_for_test(self) -> bool:
        """Whether the factors are fitted again, on later events, for the test folds."""
        return not self.has_one_cut and self.test[0].train is not self.tune[-1].train

    def tuning_identity(self) -> tuple[str, list[Any]]:
        """Returns the fingerprint of the first fold's training events, and the rest of the tuning data.

        Stored trials are found by a fingerprint of these, so their form and order must not change.
        """
        first, *others = self.tune
        rest = [part for fold in others for part in (fold.train.fingerprint, *fold.identity())]
        return first.train.fingerprint, [*first.identity(), *rest]

    @cached_property
    def fingerprint(self) -> str:
        first_train, tuning = self.tuning_identity()
        testing = [part for fold in self.test for part in fold.identity()]
        refits = [fold.train.fingerprint for fold in self.test if self.refits_for_test]
        return fingerprint(first_train, *tuning, *testing, *refits)

    @cached_property
    def _answers(self) -> dict[Phase, Answers]:
        phases = [phase for phase in get_args(Phase) if self.of(phase)]
        return {phase: Answers.joined([fold.answers for fold in self.of(phase)]) for phase in phases}
