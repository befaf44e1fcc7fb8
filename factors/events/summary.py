"""The summary of a log and its split: what was read, and what was left out and why."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from factors.data import Mask
from factors.events.options import Predict

REASONS = {
    "no_user": "with no user",
    "no_item": "with no item",
    "where": "not matching events.where",
    "candidates_where": "not matching candidates.where",
    "outlier": "as outliers",
    "after_cut": "after a cut and not held out",
    "only": "not in items.only",
    "min_items": "with fewer items than split.min_items",
    "no_held_out_item": "with no item to hold out",
    "no_training_item": "with no training item",
    "no_history": "as a user's first moment",
    "no_positive": "with no positive label",
    "no_score": "with no score in any row",
    "not_drawn": "not drawn",
}
PREDICTED = {
    "next": "Each request predicts what a user chooses at one moment, from all their earlier events.",
    "together": "Each request predicts the other items of an order or a visit, from one of them.",
}


@dataclass(frozen=True)
class Summary:
    """The counts of one log and its split. A row or user is counted under the first reason that applies."""

    rows: int
    users: int
    items: int
    period: list[str] | None  # the first and the last event, in UTC
    kind: str
    why_not_forward: str | None
    windows: dict[str, str] | None
    training_rows: int
    tune_users: int
    test_users: int
    held_out_items: int
    possible_targets: int  # events that could be held out, but for exclude_seen
    seen_targets: int  # those of them that it removed
    outliers: dict[str, int]  # each one's number of items
    rows_left_out: dict[str, int]
    items_left_out: dict[str, int]
    users_left_out: dict[str, int]
    notes: list[str]
    predict: Predict = field(default="window", kw_only=True)
    tune_windows: int = field(default=1, kw_only=True)
    test_windows: int = field(default=1, kw_only=True)

    @property
    def noun(self) -> str:
        """What one request is called."""
        return "user" if self.predict == "window" else "request"

    def lines(self) -> list[str]:
        """The summary as `init` and `run` print it."""
        left_out = {
            "Rows left out": self.rows_left_out,
            "Items never recommended": self.items_left_out,
            f"{self.noun.capitalize()}s not evaluated": self.users_left_out,
        }
        return [
            f"Read {self.rows:,} rows: {self.users:,} users and {self.items:,} items.",
            *(f"{title}: {in_words(counts)}." for title, counts in left_out.items() if any(counts.values())),
            f'Split "{self.kind}": {self.training_rows:,} training rows; {self.tune_users:,} tuning '
            f"{self.noun}s and {self.test_users:,} test {self.noun}s, with {self.held_out_items:,} "
            "held-out items.",
            *self._remarks(),
            *self.notes,
        ]

    def cautions(self) -> list[str]:
        """Warnings to print beside the verdict."""
        if 2 * self.seen_targets <= self.possible_targets:
            return []
        return [
            f"{self._about_seen_targets} The verdict is about the others only. To predict those too, "
            """set it to false, or to a condition such as "event = 'purchase'"."""
        ]

    def about_unknown_answers(self, how_many: str) -> str:
        """Explains why so many of the tuning answers can't be hits, and what to check."""
        cut = (self.windows or {}).get("tune_from", "the cut")
        return (
            f"{how_many} held-out items have no event before {cut}, so no factor knows them. If items are "
            "short-lived, shorten split.window. Otherwise, check whether the items' IDs changed, or events "
            "are missing, just before then."
        )

    @property
    def _about_seen_targets(self) -> str:
        return (
            f"split.exclude_seen removed {self.seen_targets:,} of {self.possible_targets:,} held-out events, "
            "whose users had the item before."
        )

    def _remarks(self) -> Iterator[str]:
        if self.predict != "window":
            yield PREDICTED[self.predict]
        if self.windows:
            length, tune_from, test_from, tested = self.windows.values()
            tuned = f"the {length}" if self.tune_windows == 1 else f"{self.tune_windows} windows of {length}"
            tested = f"the {tested}" if self.test_windows == 1 else f"{self.test_windows} windows"
            yield f"Tuning on {tuned} from {tune_from}, and testing on {tested} from {test_from}."
        if self.why_not_forward:
            yield f'The split is not "forward", because {self.why_not_forward}.'
        if self.seen_targets:
            yield self._about_seen_targets
        if self.outliers:
            named = sorted(self.outliers.items(), key=lambda outlier: -outlier[1])[:5]
            listed = ", ".join(f'"{user[:80]}" ({count:,} items)' for user, count in named)
            yield (
                f"Users left out as outliers, far beyond everyone else: {len(self.outliers):,}, such as "
                f"{listed}. events.keep_outliers = true keeps them."
            )

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def sift(passes: dict[str, Mask]) -> tuple[Mask, dict[str, int]]:
    """Which entries pass every test, and for each test, how many fail it first."""
    kept = np.ones_like(next(iter(passes.values())))
    left_out = {}
    for reason, passed in passes.items():
        left_out[reason] = int(np.sum(kept & ~passed))
        kept &= passed
    return kept, left_out


def in_words(counts: dict[str, int]) -> str:
    """Such as "3 with no user, 1 with no item"."""
    return ", ".join(f"{count:,} {REASONS[reason]}" for reason, count in counts.items() if count)
