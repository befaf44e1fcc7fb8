"""A shard's raw scores, and the pools that an adaptive blend reorders for its users."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from factors.data import Holdout, HoldoutName, Indices
from tuner.ranking.adaptive import UNSCALED, Pool, best_first
from tuner.ranking.blend import Floats, blend
from tuner.ranking.log_scores import Column, walk_log_scores
from tuner.ranking.rows import Rows
from tuner.spec.weights import WEIGHT_STEPS, Choices, WeightSet
from tuner.store.keyed import KeyedFactors
from tuner.store.store import Store


@dataclass(frozen=True)
class ShardRows:
    """Maps or computes each factor's scores once, on first use."""

    store: Store
    factors: KeyedFactors
    holdout: HoldoutName
    shard: int
    _rows: dict[str, list[Rows]] = field(default_factory=dict)

    @property
    def part(self) -> Holdout:
        return self.store.shard(self.holdout, self.shard)

    def column(self, name: str, choices: Choices) -> Column:
        return self.store.scaled(self.factors[name], [choices], self._variants(name))[0]

    def unscaled(self, name: str, choices: Choices) -> Column:
        return Column(self._variants(name)[self.factors[name].variant_of(choices)], UNSCALED)

    def _variants(self, name: str) -> list[Rows]:
        if name not in self._rows:
            self._rows[name] = self.store.rows(self.factors[name], self.holdout, self.shard)
        return self._rows[name]


def users_with_hits(holdout: Holdout, ranks: Indices, top: int) -> NDArray[np.intp]:
    """Their places in the holdout. Reordering the top changes nothing for the others."""
    return np.unique(np.arange(len(holdout.users)).repeat(np.diff(holdout.starts))[ranks < top])


def walk_pools(
    rows: ShardRows, weight_set: WeightSet, places: NDArray[np.intp]
) -> Iterator[tuple[Pool, dict[str, Floats]]]:
    """For some of the shard's users: the pool, and each factor's part in its plain scores."""
    adaptive, support, part = weight_set.adaptive, weight_set.support, rows.part
    assert adaptive
    if not len(places):
        return
    choices = {name: weight_set.options.get(name, {}) for name in weight_set.used}
    columns = [rows.column(name, choices[name]) for name in support]
    columns += [rows.unscaled(name, choices[name] | options) for name, options in adaptive.inputs]
    columns = [Column(column.rows.only(places), column.scaling) for column in columns]
    steps = np.array([weight_set.weights[name] * WEIGHT_STEPS for name in support])
    users = part.users[places]
    lengths = np.diff(part.train.histories.of(users).pair_starts)
    for length, user in zip(lengths.tolist(), walk_log_scores(part.train, users, columns), strict=True):
        plain, unscaled = user.log_scores[: len(support)], user.log_scores[len(support) :]
        pool = Pool.of(blend(plain, steps, user.candidates), unscaled, length, adaptive.top)
        yield pool, dict(zip(support, steps[:, None] * plain[:, pool.items], strict=True))


def reorder_ranks(ranks: Indices, scores: Floats) -> None:
    """Turns one user's ranks under the plain blend into those under the scores of their pool."""
    pooled = ranks < len(scores)
    ranks[pooled] = best_first(scores).argsort()[ranks[pooled]]
