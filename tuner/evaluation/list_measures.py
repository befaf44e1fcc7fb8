"""What a trade-off maximises: the coverage of some lists, or the mean of a number over their items."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import nlargest
from itertools import groupby

import numpy as np

from factors.data import Floats, Indices, Training
from factors.errors import InputError
from factors.factor import MISSING
from factors.fingerprint import fingerprint
from factors.folds import Fold, Folds
from factors.kinds.column import ScoreColumn
from factors.kinds.item_value import item_values, novelties
from factors.options import nearest
from factors.tables.names import places_of
from tuner.evaluation.intervals import Sample
from tuner.evaluation.measuring import Measurer, shard_lists
from tuner.ranking.blending import Blender
from tuner.spec.tradeoff import OF_RARITY
from tuner.spec.weights import WeightSet
from tuner.store.store import Shard, ShardScores

KEY = "tradeoff.maximize"
FEW_ITEMS = 3  # If no more than these make most of a gain, the verdict names them.
NO_ITEM = -1  # fills a list that is short


@dataclass(frozen=True)
class ListMeasure:
    """The measure that `maximize` names, on a study's folds."""

    maximize: str
    folds: Folds
    of_candidates: bool

    @property
    def is_coverage(self) -> bool:
        return self.maximize.lower() == "coverage" and not self.of_candidates

    @property
    def name(self) -> str:
        """What reports call it."""
        return "coverage" if self.is_coverage else f"mean {self.maximize}"

    def check(self) -> None:
        """Raises InputError if the items have no such number, or too few of them do."""
        if self.maximize.lower() in OF_RARITY and not self.of_candidates:
            return
        train = self.folds.test[-1].train
        names = list(train.item_attributes)
        if not self.of_candidates and self.maximize.isidentifier() and not places_of(self.maximize, names):
            advice = nearest(self.maximize, [*OF_RARITY, *names]) + (
                "" if names else " For a number such as a price, add an [items] table that has it."
            )
            raise InputError(f'{KEY}: the items have no attribute "{self.maximize}". {advice}')
        values, noun = self._values(train), "candidates"
        if not self.of_candidates:
            values, noun = values[train.allowed], "items"
        known = values[~np.isnan(values)]
        if 2 * len(known) < len(values):
            raise InputError(
                f'{KEY}: "{self.maximize}" is empty for {len(values) - len(known):,} of the {len(values):,} '
                f"{noun}. Fill it in, or say what an empty one counts as: coalesce({self.maximize}, 0)."
            )
        if known.min() == known.max():
            raise InputError(
                f'{KEY}: "{self.maximize}" is {known[0]:g} for all the {noun}, so no list has more of it. '
                "Choose a number that differs between them."
            )
        for fold in self.folds.all:
            self._values(fold.train)

    def sample(self, lists: Indices, shards: Sequence[Shard]) -> Sample:
        """A number for each of the shards' requests. Their mean and its interval are the measure's.

        `lists` has shape (requests, k). Neither measure is a plain mean over requests, so the numbers are
        pseudo-values: the measure, plus the request's influence on it.
        """
        answers = self.folds.answers(self.folds.phase_of(shards[0].fold))
        numbers = np.concatenate([shard.in_phase for shard in shards])
        users, windows = answers.users[numbers], None if answers.windows is None else answers.windows[numbers]
        parts = self._by_fold(shards)
        if self.is_coverage:
            shares = [_coverage(lists[rows], users[rows], fold.train) for fold, _, rows in parts]
            return Sample(_with_equal_weights(shares), users, windows)
        listed = np.full(lists.shape, np.nan)
        for fold, requests, rows in parts:
            places = lists[rows]
            if self.of_candidates:  # An entry counts from the first row of its list.
                places = places + fold.requests.events.starts[fold.requests.rows[requests], None]
            listed[rows] = np.where(lists[rows] == NO_ITEM, np.nan, self._values(fold.train)[places])
        return Sample(_mean_of_known(listed), users, windows)

    def chief_items(self, before: Indices, after: Indices, shards: Sequence[Shard]) -> dict[str, float]:
        """The few items that make most of the measure's gain, if any do, with each one's share of the gain.

        Both sets of lists have shape (requests, k). An item gains by how much more often it is listed, times
        how far its number is above the mean before. Candidates' IDs are not kept, so none is named.
        """
        if self.is_coverage or self.of_candidates:
            return {}
        mean, gains = self.sample(before, shards).mean, defaultdict[str, float](float)
        for fold, _, rows in self._by_fold(shards):
            excess = np.nan_to_num(self._values(fold.train) - mean)
            old, new = (
                np.bincount(own[own != NO_ITEM], minlength=len(excess)) for own in (before[rows], after[rows])
            )
            for item in np.flatnonzero(new != old).tolist():
                gains[fold.train.item_ids[item]] += float((new[item] - old[item]) * excess[item])
        total, shares = sum(gains.values()), {}
        if total > 0:
            for name in nlargest(FEW_ITEMS, gains, key=gains.__getitem__):
                shares[name] = gains[name] / total
                if sum(shares.values()) > 0.5:
                    return shares
        return {}

    def _by_fold(self, shards: Sequence[Shard]) -> list[tuple[Fold, Indices, slice]]:
        """Each fold of the shards, the numbers of its requests, and their rows among the shards' lists."""
        parts, first = [], 0
        for fold, of_fold in groupby(shards, key=lambda shard: shard.fold):
            requests = np.concatenate([shard.in_fold for shard in of_fold])
            parts.append((self.folds.all[fold], requests, slice(first, first := first + len(requests))))
        return parts

    def _values(self, train: Training) -> Floats:
        """The number of each item, or of each row of candidates. It is NaN where there is none."""
        if self.of_candidates:
            return self._of_rows
        if self.maximize.lower() == "novelty":
            return novelties(train)
        return item_values(train, self.maximize, KEY)

    @cached_property
    def _of_rows(self) -> Floats:
        """All folds of candidates share their rows."""
        values = ScoreColumn(value=self.maximize).raw_values(self.folds.tune[0].train.histories)
        return np.where(values > MISSING, values.astype(np.float64), np.nan)


def best_entries(
    measurer: Measurer, weight_sets: Sequence[WeightSet], shards: Sequence[Shard], k: int
) -> Indices:
    """The lists of the shards' requests, within any rules, with shape (weight sets, requests, k).

    The store keeps them, so none is made twice.
    """
    store, phase = measurer.store, measurer.store.folds.phase_of(shards[0].fold)
    firsts = [shard.in_phase.start for shard in shards]
    keys = [f"lists-{fingerprint(measurer.fingerprint(w, phase), firsts, k)}" for w in weight_sets]
    found = {key: kept for key in keys if (kept := store.recall(key)) is not None}
    if missing := {key: w for key, w in zip(keys, weight_sets, strict=True) if key not in found}:
        # The answers are ranked on the way, which spares the test a second pass of fitting and scoring.
        depth = measurer.depth if phase == "test" and shards == store.shards(phase) else 0
        work = partial(_best_entries, k=k, depth=depth)
        entries, ranks = zip(
            *measurer.on_shards(work, list(missing.values()), shards, "Listing"), strict=True
        )
        all_entries, all_ranks = np.concatenate(entries, axis=1), np.concatenate(ranks)
        for n, (key, weight_set) in enumerate(missing.items()):
            found[key] = all_entries[n]
            store.remember(key, found[key])
            if len(all_ranks):
                store.remember(measurer.ranks_key(weight_set, phase), all_ranks[:, n])
    return np.array([found[key] for key in keys])


def _best_entries(scores: ShardScores, blender: Blender, k: int, depth: int) -> tuple[Indices, Indices]:
    """Returns the shard's lists and, unless `depth` is 0, the ranks of its answers as items × weight sets."""
    entries = np.full((len(blender.weight_sets), len(scores.requests), k), NO_ITEM, np.int32)
    ranks = [np.empty((0, len(entries)), np.int32)]
    for request, (ranking, lists) in enumerate(shard_lists(scores, blender, k)):
        for blend, found in enumerate(lists):
            entries[blend, request, : len(found.items)] = found.items
        if depth:
            ranks.append(ranking.ranks(scores.answers(request), depth))
    return entries, np.concatenate(ranks)


def _mean_of_known(listed: Floats) -> Floats:
    """Pseudo-values of the mean of the numbers that aren't NaN. `listed` has shape (requests, k)."""
    sums, counts = np.nansum(listed, axis=1), np.count_nonzero(~np.isnan(listed), axis=1)
    if not counts.any():
        return np.zeros(len(listed))
    mean = sums.sum() / counts.sum()
    values: Floats = mean + (sums - mean * counts) / counts.mean()
    return values


def _coverage(lists: Indices, users: Indices, train: Training) -> Floats:
    """Jackknife pseudo-values of the share of the allowed items that are in any of one fold's lists.

    Leaving out a user loses the items that no other user's lists have.
    """
    requests, places = np.nonzero(lists != NO_ITEM)
    items = lists[requests, places].astype(np.int64)
    pairs, firsts = np.unique((items << 32) + users[requests], return_index=True)
    n_users = np.bincount(pairs >> 32)  # of each item
    own_items = np.bincount(requests[firsts[n_users[pairs >> 32] == 1]], minlength=len(lists))
    counts = np.count_nonzero(n_users) + len(lists) * (own_items - own_items.mean())
    shares: Floats = counts / np.count_nonzero(train.allowed)
    return shares


def _with_equal_weights(parts: Sequence[Floats]) -> Floats:
    """Joins the folds' pseudo-values so that each fold counts alike in their mean, whatever its size."""
    mean, usual_size = np.mean([part.mean() for part in parts]), np.mean(list(map(len, parts)))
    return np.concatenate([mean + (part - mean) * usual_size / len(part) for part in parts])
