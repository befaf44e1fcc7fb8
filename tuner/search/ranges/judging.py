"""The workers' tasks: tuning the pilot blend, and finding what one value from a range adds to it."""

import math
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from factors.errors import InputError, TunerError
from factors.fingerprint import fingerprint
from tuner.evaluation.evaluator import Evaluator
from tuner.search.run import SAMPLERS
from tuner.spec.blend import check_factors
from tuner.spec.metric import Metric
from tuner.spec.space import SamplerContext, Space
from tuner.spec.weights import Choices, WeightSet, rounded
from tuner.store.building import by_fit
from tuner.store.keyed import KeyedFactor, KeyedFactors, space_of
from tuner.store.store import Shard, Store
from tuner.trials.records import RangeTrial

# These bound what one value costs. The search of weights then sees the kept values on all tuning requests.
USUAL_FOLDS, MOST_FOLDS = 5, 12  # More than the usual are taken only to reach the least number of requests.
LEAST_REQUESTS, MOST_REQUESTS = 2000, 10_000
MOST_PARTNERS = 4
PILOT_TRIALS, TRIALS_A_VALUE = 512, 128


def judged_shards(store: Store) -> list[list[Shard]]:
    """The shards that values are judged on, by fit. The folds are evenly spaced, and include the latest."""
    n_folds = len(store.folds.tune)
    needed = math.ceil(n_folds * LEAST_REQUESTS / len(store.folds.answers("tune")))
    folds = np.linspace(n_folds - 1, 0, min(max(needed, USUAL_FOLDS), MOST_FOLDS, n_folds)).round().tolist()
    most = MOST_REQUESTS / len(folds)  # Requests are in tie order, which is as good as random.
    return by_fit(store, [s for s in store.shards("tune") if s.fold in folds and s.in_fold.start < most])


class SampleEvaluator:
    """Scores weight sets on the judged shards. A factor that has to be fitted holds one fit at a time."""

    def __init__(
        self, store: Store, factors: KeyedFactors, metric: Metric, to_fit: str | None = None
    ) -> None:
        self._space = space_of(factors)
        self._evaluators = [
            Evaluator(store, factors, metric, shards=shards) for shards in judged_shards(store)
        ]
        for evaluator in self._evaluators:
            try:
                evaluator.parts()
            finally:
                if to_fit:  # The global scale fits it on every tuning fold.
                    for fold in store.folds.numbers("tune"):
                        store.forget_fit(factors[to_fit], fold)

    def scores(self, weight_sets: Sequence[WeightSet]) -> list[float]:
        of_folds = [evaluator.scores(weight_sets) for evaluator in self._evaluators]
        sizes = [evaluator.n_requests for evaluator in self._evaluators]
        return list(map(float, np.average(of_folds, axis=0, weights=sizes)))

    def tune(self, start: WeightSet, budget: int, seed: int) -> tuple[WeightSet, float]:
        """Searches the weights and lists from a starting point. Returns the best, and its score."""
        space = self._space
        random = np.random.default_rng(int(fingerprint(seed, space.factors), 16))
        module = import_module(SAMPLERS["cma" if len(space.factors) > 1 else "grid"])
        sampler = module.sample(SamplerContext(space, start, random, budget, [start]))
        tried, scores = [start], self.scores([start])
        with threadpool_limits(1), suppress(StopIteration):
            generation = next(sampler)
            while True:
                tried += generation
                scores += self.scores(generation)
                if len(tried) > budget:
                    break
                generation = sampler.send(scores[-len(generation) :])
        return tried[int(np.argmax(scores))], max(scores)


def tune_pilot(store: Store, factors: KeyedFactors, metric: Metric, seed: int) -> WeightSet:
    """Tunes a blend of all the factors. Its weights are ordered from the most useful factor to the least."""
    space = space_of(factors)
    if len(factors) == 1 and not space.axes:
        return space.even()
    evaluator = SampleEvaluator(store, factors, metric)
    best, _ = evaluator.tune(space.even(), PILOT_TRIALS, seed)
    left, dropped = list(space.factors), list[str]()
    while len(left) > 1:  # Each round drops the factor that is missed least.
        without = [{name: best.weights[name] for name in left if name != other} for other in left]
        scores = evaluator.scores([WeightSet(rounded(weights), best.options) for weights in without])
        dropped.insert(0, left.pop(int(np.argmax(scores))))
    return WeightSet({name: best.weights[name] for name in left + dropped}, best.options)


def judge(
    store: Store,
    factors: KeyedFactors,
    weights: dict[str, float],
    name: str,
    values: Choices,
    metric: Metric,
    seed: int,
) -> RangeTrial:
    """Fits one factor with the values, and tunes its blend with the others, starting from `weights`.

    Each of the factors has one column. The new scores go straight into an index, and are never stored.
    """
    began = datetime.now(UTC)
    try:
        tried = _with_values(factors[name], values)
        assert tried.factor is not None
        check_factors({name: tried.factor}, store.folds.tune[-1].train)
        evaluator = SampleEvaluator(store, factors | {name: tried}, metric, to_fit=name)
    except Exception as error:
        if not is_failed_fit(error):
            raise
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return RangeTrial(values, error=reason, began=began, ended=datetime.now(UTC))
    alone = Space((name,), ()).even()
    (own_score,) = evaluator.scores([alone])
    # Every value gets the same random numbers, so that its rivals' luck in this search is much like its own.
    best, score = evaluator.tune(WeightSet(rounded(weights, 1)), TRIALS_A_VALUE, seed)
    if own_score >= score:
        best, score = alone, own_score
    return RangeTrial(values, score, own_score, best.weights, began=began, ended=datetime.now(UTC))


def is_failed_fit(error: Exception) -> bool:
    """Whether the factor's code may have raised it, and not the disk, the workers or an interruption."""
    is_ours = isinstance(error, TunerError) and not isinstance(error, InputError)
    return not is_ours and not isinstance(error, CancelledError | BrokenExecutor)


def _with_values(factor: KeyedFactor, values: Choices) -> KeyedFactor:
    """Its keys only name its fits in memory. Real ones would cost some kinds a fit on every fold."""
    lists = {option: (value,) for option, value in values.items()}
    if lists.items() <= factor.options.items():
        return factor  # The pilot has stored these scores.
    assert factor.factor is not None
    keys = tuple((f"unstored-{fingerprint(of_fold, values)}",) for of_fold in factor.keys)
    return replace(
        factor, keys=keys, options=factor.options | lists, factor=factor.factor.with_options(lists)
    )
