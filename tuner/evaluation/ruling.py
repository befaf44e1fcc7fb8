"""Measures weight sets on lists that keep the study's rules. The search itself knows nothing of rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from factors.data import Indices
from factors.folds import Phase
from tuner.evaluation.measuring import Measurer, Ranks, shard_lists
from tuner.ranking.blending import Blender
from tuner.rules.keeping import places_in
from tuner.spec.weights import WeightSet
from tuner.store.store import ShardScores


@dataclass(frozen=True)
class RuledRanks(Ranks):
    """The answers' places in lists that keep the rules. They hold only for metrics with those lists' k."""

    without_rules: Ranks
    unmet: list[int]  # for each rule, the number of lists that couldn't meet it
    lists_with_unmet: int  # the number of lists that couldn't meet some rule


@dataclass(frozen=True)
class RuledMeasurer(Measurer):
    """Tests on lists of k items that keep the rules. If the study has none, it is a plain `Measurer`."""

    def ranks(self, weight_sets: Sequence[WeightSet], phase: Phase) -> list[Ranks]:
        """The tuning requests are ranked without the rules, as in the search, and the others with them."""
        return super().ranks(weight_sets, phase) if phase == "tune" else self.ruled(weight_sets, phase)

    def ruled(self, weight_sets: Sequence[WeightSet], phase: Phase) -> list[Ranks]:
        """Ranks any phase's answers with the rules. The store keeps them, so none is ranked twice."""
        store = self.store
        if store.folds.test[0].train.rules is None:
            return super().ranks(weight_sets, phase)
        keys = [f"ruled-{self.k}-{self.fingerprint(weight_set, phase)}" for weight_set in weight_sets]
        found = {key: (store.recall(key), store.recall(f"{key}-unmet")) for key in keys}
        missing = {
            key: weight_set
            for key, weight_set in zip(keys, weight_sets, strict=True)
            if any(array is None for array in found[key])
        }
        if missing:
            work = partial(_rank_answers, k=self.k)
            of_shards = self.on_shards(
                work, list(missing.values()), store.shards(phase), "Applying the rules"
            )
            all_ranks = np.concatenate([ranks for ranks, _ in of_shards], axis=2)
            all_unmet = np.sum([unmet for _, unmet in of_shards], axis=0)
            for key, own_ranks, own_unmet in zip(missing, all_ranks, all_unmet, strict=True):
                found[key] = own_ranks, own_unmet
                store.remember(key, own_ranks)
                store.remember(f"{key}-unmet", own_unmet)
        answers, results = store.folds.answers(phase), list[Ranks]()
        for ranks, unmet in map(found.__getitem__, keys):
            assert ranks is not None and unmet is not None
            plain = Ranks(answers, ranks[1])
            results.append(RuledRanks(answers, ranks[0], plain, unmet[:-1].tolist(), int(unmet[-1])))
        return results


def _rank_answers(scores: ShardScores, blender: Blender, k: int) -> tuple[Indices, Indices]:
    """Returns the ranks of the shard's answers, and how many of its lists can't meet each rule, or any.

    The ranks have shape (weight sets, 2, answers): with the rules, and then without. The counts have shape
    (weight sets, rules + 1).
    """
    rules, ranks = scores.store.folds.all[scores.shard.fold].train.rules, []
    assert rules
    unmet = np.zeros((len(blender.weight_sets), len(rules.limits) + 1), np.int32)
    for n, (ranking, lists) in enumerate(shard_lists(scores, blender, k)):
        answers = scores.answers(n)
        ranks.append(np.stack([places_in(lists, answers).T, ranking.ranks(answers, k).T], axis=1))
        for counts, found in zip(unmet, lists, strict=True):
            if found.unmet_rules:
                counts[[*found.unmet_rules, -1]] += 1
    return np.concatenate(ranks, axis=2), unmet
