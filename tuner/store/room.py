"""Estimates the disk that a build needs, and chooses the scores to leave out of a very large store."""

import shutil
from collections.abc import Mapping
from typing import NamedTuple

from factors.errors import InputError
from tuner.execution.progress import Progress, in_bytes
from tuner.store.store import Store

DISK_MARGIN = 1.15  # for the error of an estimate from a sample
MOST_BYTES = 8e9  # of scores and temporary files: more would seldom stay in memory


class Cost(NamedTuple):
    """What it takes to store one factor's missing scores."""

    score_bytes: float
    seconds: float | None = None  # to compute the scores again; None if they must be stored


class Room:
    """The disk as it is before a build. `stored` is the size of the study's scores that are already there."""

    def __init__(self, store: Store, stored: float) -> None:
        folder = next(path for path in (store.folder, *store.folder.parents) if path.exists())
        self._folder, self._stored, self._free = store.folder, stored, shutil.disk_usage(folder).free
        self._folds_bytes = 0 if store.has_folds() else store.folds_bytes()

    def require(self, costs: Mapping[str, Cost], more_bytes: float = 0) -> None:
        """Raises an error unless the folds, these scores and so many more bytes fit."""
        needed = self._folds_bytes + sum(cost.score_bytes for cost in costs.values()) + more_bytes
        if needed * DISK_MARGIN > self._free:
            largest = max(costs, key=lambda name: costs[name].score_bytes, default=None)
            lists = f'the lists of "{largest}"' if largest else "the factors' lists"
            raise InputError(
                f"The store needs about {in_bytes(needed)}, and {self._folder} has {in_bytes(self._free)} "
                f"free. Lower split.tune_users, shorten {lists}, run `tuner clean`, or choose another disk "
                "with --dir."
            )

    def choose_unstored(
        self, costs: Mapping[str, Cost], fit_bytes: float, temporary_bytes: float, progress: Progress
    ) -> list[str]:
        """Returns the factors whose scores won't be stored, or raises an error if the disk is too small.

        Scores are left out only if they must be, starting with the quickest to compute for their size.
        """
        fixed = fit_bytes + self._folds_bytes
        room = min(MOST_BYTES - self._stored, self._free / DISK_MARGIN - fixed) - temporary_bytes
        rates = {name: c.seconds / c.score_bytes for name, c in costs.items() if c.seconds is not None}
        kept, unstored = dict(costs), []
        for name in sorted(rates, key=rates.__getitem__):
            if sum(cost.score_bytes for cost in kept.values()) > room:
                unstored.append(name)
                del kept[name]
        saved = sum(costs[name].score_bytes for name in unstored)
        self.require(costs, fit_bytes + temporary_bytes - saved)

        if total := fixed + sum(cost.score_bytes for cost in kept.values()):
            progress.say(f"The store will grow by about {in_bytes(total)}, in {self._folder}.")
        if unstored:
            progress.say(
                f"To save {in_bytes(saved)} of disk, the scores of {', '.join(sorted(unstored))} are "
                "computed when they are needed. `tuner build` stores them."
            )
        return unstored
