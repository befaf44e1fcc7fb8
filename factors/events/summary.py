"""What was read, and what was left out and why."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from factors.data import Mask

REASONS = {
    "no_user": "with no user",
    "no_item": "with no item",
    "where": "not matching events.where",
    "after_cut": "neither for training nor held out",
    "only": "not in items.only",
    "min_items": "with fewer items than split.min_items",
    "no_held_out_item": "with no item to hold out",
    "no_training_item": "with no training item",
    "not_drawn": "not drawn",
}


@dataclass(frozen=True)
class Summary:
    """The counts of one log and its split. A row or user is counted under the first reason that applies."""

    rows: int
    users: int
    items: int
    kind: str
    training_rows: int
    tune_users: int
    test_users: int
    held_out_items: int
    rows_left_out: dict[str, int]
    items_left_out: dict[str, int]
    users_left_out: dict[str, int]
    notes: list[str]

    def lines(self) -> list[str]:
        left_out = {
            "Rows left out": self.rows_left_out,
            "Items never recommended": self.items_left_out,
            "Users not evaluated": self.users_left_out,
        }
        return [
            f"Read {self.rows:,} rows: {self.users:,} users and {self.items:,} items.",
            *(f"{title}: {in_words(counts)}." for title, counts in left_out.items() if any(counts.values())),
            f'Split "{self.kind}": {self.training_rows:,} training rows; {self.tune_users:,} tuning users '
            f"and {self.test_users:,} test users, with {self.held_out_items:,} held-out items.",
            *self.notes,
        ]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def sift(passes: dict[str, Mask]) -> tuple[Mask, dict[str, int]]:
    """Who passes every test, and how many are left out for each reason: the first that applies."""
    kept = np.ones_like(next(iter(passes.values())))
    left_out = {}
    for reason, passed in passes.items():
        left_out[reason] = int(np.sum(kept & ~passed))
        kept &= passed
    return kept, left_out


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {REASONS[reason]}" for reason, count in counts.items() if count)
