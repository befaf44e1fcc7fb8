"""Fits the adaptive blend on the tuning users, once the search has a winner."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from factors.fingerprint import fingerprint
from factors.kinds.common.reproducible import one_blas_thread
from tuner.evaluation.linear_form import LinearForm, rounded
from tuner.evaluation.measuring import Ranks, key_of, measure, on_shards
from tuner.evaluation.pools import ShardRows, reorder_ranks, users_with_hits, walk_pools
from tuner.evaluation.softmax import Fit, cross_validated
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers
from tuner.ranking.adaptive import Pool, Reorderer, best_first
from tuner.ranking.blend import Floats
from tuner.spec.adaptive import Adaptive, Variant
from tuner.spec.metric import Metric
from tuner.spec.weights import Choices, WeightSet
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store

REVISION = 4  # raise it when the fit changes
TOP = 100
MOST_FACTORS = 8  # the coefficients grow with its square
MOST_VARIANTS = 8  # of one factor
LEAST_USERS = 300  # with a held-out item in their top: fewer can't show a gain of a few percent
MOST_ROWS = 200_000  # users × pooled items
FOLDS = 5
PENALTIES = (300, 30, 10, 3, 1, 0.3, 0.1, 0.03)
# A window's users share its luck, such as a hit that the next one forgets. Folds of users can't see that.
# So its leading items get a term each, which takes up their luck in the fit and is then thrown away.
PENALTIES_FOR_LATER = PENALTIES[:4]
LUCKY_ITEMS = 48
LUCK_PENALTY = 8  # in users: a prior that an item does about a third better or worse than it should
FROZEN = 1e7  # a penalty that leaves only the plain score and the luck
SHOWN_ITEMS = 10
HISTORY_GROUPS = 3

Pooled = tuple[Pool, dict[str, Floats]]


@dataclass(frozen=True)
class Say:
    """Each factor's mean share in the first items of the tuning users with histories of these lengths."""

    shortest: int
    longest: int
    shares: dict[str, float]

    @property
    def lengths(self) -> str:
        return f"{self.shortest:,}" + f"–{self.longest:,}" * (self.longest > self.shortest)


@dataclass(frozen=True)
class Adapted:
    weight_set: WeightSet
    tune_ranks: Ranks  # each user's come from a fit that didn't see them
    plain_ranks: Ranks  # the winner's on equal terms: told of the window's luck, if that fit was
    penalty: float
    says: list[Say]  # short histories first


@dataclass(frozen=True)
class Adapter:
    store: Store
    factors: KeyedFactors
    metric: Metric
    workers: Workers
    progress: Progress

    def adapt(self, winner: WeightSet, names: Sequence[str]) -> Adapted | None:
        """`winner` has options for all the `names`, the likeliest to help first. None with too few users."""
        blank = replace(winner, adaptive=self._blank(winner, sorted(names[:MOST_FACTORS]))).reduced()
        (plain,) = self._measure(winner)
        places = users_with_hits(plain.holdout, plain.ranks, TOP)
        if len(names) < 2 or len(places) < LEAST_USERS:
            return None
        key = f"adaptive-{fingerprint(REVISION, key_of(self.factors, blank, 'tune'), self._is_graded)}"
        text, ranks = self.store.recall(key), self.store.recall(f"{key}-ranks")
        if text is None or ranks is None:
            fitted = self._fit(blank, plain, places)
            assert fitted.weight_set.adaptive
            about = [fitted.weight_set.adaptive.model_dump(), fitted.penalty, list(map(asdict, fitted.says))]
            self.store.remember(key, text := np.frombuffer(json.dumps(about).encode(), np.uint8))
            ranks = np.stack([fitted.tune_ranks.ranks, fitted.plain_ranks.ranks])
            self.store.remember(f"{key}-ranks", ranks)
        coefficients, penalty, says = json.loads(text.tobytes())
        weight_set = replace(blank, adaptive=Adaptive.model_validate(coefficients))
        ours, plains = (Ranks(plain.holdout, row) for row in ranks)
        return Adapted(weight_set, ours, plains, penalty, [Say(**say) for say in says])

    @property
    def _is_graded(self) -> bool:
        return self.metric.kind == "ndcg" and self.store.split.tune.gains is not None

    def _are_personal(self, names: Sequence[str]) -> list[bool]:
        """Popularity's best score says nothing about the user, and drifts as the log grows."""
        return [(factor := self.factors[name].factor) is None or factor.needs_history() for name in names]

    def _measure(self, weight_set: WeightSet) -> list[Ranks]:
        return measure(self.store, self.factors, [weight_set], "tune", self.workers, self.progress)

    def _blank(self, winner: WeightSet, names: Sequence[str]) -> Adaptive:
        """The inputs, with no coefficients yet."""
        variants = [
            Variant(factor=name, options=options)
            for name in names
            for options in _other_choices(self.factors[name], winner.options.get(name, {}))
        ]
        inputs: dict[str, Any] = {"top": TOP, "factors": tuple(names), "variants": tuple(variants)}
        return Adaptive.model_construct(**inputs)

    def _fit(self, blank: WeightSet, plain: Ranks, places: NDArray[np.intp]) -> Adapted:
        assert blank.adaptive
        holdout = plain.holdout
        some = places[: MOST_ROWS // min(TOP, holdout.train.usual_candidates)]  # tie order is a random one
        with self.progress.bar("Adapting") as show:
            tasks = [
                (shard, blank, within - span.start)
                for shard in self.store.shards("tune")
                for span in [self.store.places("tune", shard)]
                if len(within := some[(span.start <= some) & (some < span.stop)])
            ]
            used = {name: self.factors[name] for name in blank.used}
            pooled = list(chain(*on_shards(_pools, tasks, self.store, used, "tune", self.workers, show)))
            pools, held = [pool for pool, _ in pooled], [slice(*holdout.starts[n : n + 2]) for n in some]
            gains = holdout.gains if self._is_graded else None
            grades = np.ones(len(holdout.items)) if gains is None else gains.astype(np.float64)
            for_later = self.store.split.trains_twice
            lucky = np.empty(0, np.intp)
            if for_later:
                lucky = _leading_items(pools, [plain.ranks[own] for own in held])[:LUCKY_ITEMS]
            form = LinearForm(blank.adaptive, pools, self._are_personal(blank.adaptive.factors), lucky)
            folds = [
                form.fold(pools[n::FOLDS], [(plain.ranks[own], grades[own]) for own in held[n::FOLDS]])
                for n in range(FOLDS)
            ]
            mean_weight = np.concatenate([fold.weights for fold in folds]).mean()
            folds = [replace(fold, weights=fold.weights / mean_weight) for fold in folds]
            of_luck = LUCK_PENALTY * sum(len(fold.weights) for fold in folds) / len(pools)
            ridges = {p: form.ridge(p, of_luck) for p in (PENALTIES_FOR_LATER if for_later else PENALTIES)}
            with one_blas_thread():
                fit = cross_validated(folds, ridges, self.workers.here)
                frozen = {FROZEN: form.ridge(FROZEN, of_luck)}
                only_luck = cross_validated(folds, frozen, self.workers.here) if for_later else None
        weight_set = replace(blank, adaptive=form.adaptive(fit.coefficients))

        def reordered(others: Ranks, by: Fit) -> Ranks:
            ranks, scorers = others.ranks.copy(), list(map(form.scores, by.without))
            for n, (pool, own) in enumerate(zip(pools, held, strict=True)):
                ranks[own] = plain.ranks[own]
                reorder_ranks(ranks[own], scorers[n % FOLDS](pool))
            return Ranks(holdout, ranks)

        # The users whom the fit had no room for can be measured only without the luck.
        others = self._measure(weight_set)[0] if len(some) < len(places) and not for_later else plain
        rival = reordered(plain, only_luck) if only_luck else plain
        return Adapted(weight_set, reordered(others, fit), rival, fit.penalty, _says(weight_set, pooled))


def _other_choices(factor: KeyedFactor, chosen: Choices) -> list[Choices]:
    """Two half-lives tell what is rising, for one. Each is scored in serving, so long lists are cut."""
    grid: list[Choices] = [{}]
    for option, values in factor.search_space.items():
        if option in ("floor", "scale") or factor.fitted_once:
            continue
        for kept in (values, dict.fromkeys([values[0], chosen[option], values[-1]])):
            if len(grid) * len(kept) <= MOST_VARIANTS:
                grid = [options | {option: value} for options in grid for value in kept]
                break
    return [options for options in grid if not options.items() <= chosen.items()]


def _leading_items(pools: Sequence[Pool], ranks: Sequence[NDArray[np.int32]]) -> NDArray[np.intp]:
    """By how often they are held out. One that the plain blend often shows in vain leads too."""
    hits = [pool.items[own[own < len(pool.items)]] for pool, own in zip(pools, ranks, strict=True)]
    n_items = 1 + max(pool.items.max(initial=-1) for pool in pools)
    counts = np.bincount(np.concatenate(hits), minlength=n_items)
    first = np.bincount(np.concatenate([pool.items[:SHOWN_ITEMS] for pool in pools]), minlength=n_items)
    return best_first(counts + first / TOP)


def _pools(rows: ShardRows, blank: WeightSet, places: NDArray[np.intp]) -> list[Pooled]:
    return list(walk_pools(rows, blank, places))


def _says(weight_set: WeightSet, pooled: Sequence[Pooled]) -> list[Say]:
    assert weight_set.adaptive
    reorderer, names, lengths, shares = Reorderer(weight_set.adaptive), weight_set.used, [], []
    for pool, plain_parts in pooled:
        first = best_first(reorderer.scores(pool))[:SHOWN_ITEMS]
        lengths.append(round(np.expm1(pool.signs[0])))
        shares.append(reorderer.shares(pool, plain_parts, names)[:, first].sum(axis=1))
    of_users, says = np.array(lengths), []
    starts = np.quantile(lengths, np.arange(HISTORY_GROUPS) / HISTORY_GROUPS, method="lower")
    for start, stop in pairwise([*np.unique(starts), np.inf]):
        members = (start <= of_users) & (of_users < stop)
        total = np.array(shares)[members].sum(axis=0)
        mean = dict(zip(names, rounded(total / (total.sum() or 1)).tolist(), strict=True))
        says.append(Say(int(start), int(of_users[members].max()), mean))
    return says
