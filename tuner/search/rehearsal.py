"""A worker's task: times each stage of a run on a few of the tuning requests."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.folds import Requests
from factors.kinds.common.reproducible import one_blas_thread
from tuner.adaptive.coefficients import VIEWS, Coefficients
from tuner.adaptive.logit import ChoiceData
from tuner.evaluation.adapting import LEAST_REQUESTS, MOST_FACTORS, MOST_ROWS, TOP
from tuner.evaluation.indexing import depth_of
from tuner.execution.timing import timed
from tuner.ranking.blending import Blender
from tuner.ranking.kernel.counting import IndexPart, total_points
from tuner.ranking.kernel.generation import LANES
from tuner.ranking.kernel.index import RequestBlock, build_index
from tuner.ranking.metrics import MetricTables
from tuner.ranking.scaling import Scaling
from tuner.search.run import SAMPLERS
from tuner.spec.metric import Metric
from tuner.spec.space import SamplerContext, Space
from tuner.spec.weights import WEIGHT_STEPS, Choices, WeightSet
from tuner.store.keyed import KeyedFactors, space_of
from tuner.store.sampling import sample_shard
from tuner.store.store import ShardScores, Store, scaling_of

SAMPLE_REQUESTS = 64
GENERATIONS = 3
ADAPTIVE_PASSES = 15  # An adaptive blend's fit costs about as much as so many of its Hessians.


class Rehearsal(NamedTuple):
    """Seconds of one core, each for one request unless it says otherwise."""

    preparing: float  # what a process does once for each fold, before it indexes or ranks any request
    indexing: float
    index_bytes: float
    counting: float  # to score one trial of all the factors with the kernel
    proposing: float  # for one trial, whatever the number of requests
    ranking: float  # under the best weight set of every combination
    pooling: float  # under an adaptive blend; 0 if there will be none
    adapting: float  # for the whole fit of the adaptive blend


def rehearse(
    store: Store, factors: KeyedFactors, metric: Metric, sampler: str, n_combinations: int, adapts: bool
) -> Rehearsal:
    """The store must have every factor's scores for the sample shard."""
    scores, space = _SampleScores(store, factors, sample_shard(store)), space_of(factors)
    requests = scores.requests[:SAMPLE_REQUESTS]
    preparing, indexing, index_bytes, counting = _time_kernel(scores, requests, metric)

    random = np.random.default_rng(0)
    winners = [_random_point(space, random) for _ in range(n_combinations)]
    ranking, _ = _time_ranking(scores, requests, winners)
    pooling = adapting = 0.0
    if adapts and len(factors) > 1:
        names = space.factors[:MOST_FACTORS]
        inputs = Coefficients.neutral(TOP, names, [], with_idle_time=False)
        seconds, n_in_pool = _time_ranking(scores, requests, [replace(space.even(), adaptive=inputs)])
        n_in_reach = np.mean(n_in_pool > 0) * len(store.folds.answers("tune"))
        if n_in_reach >= LEAST_REQUESTS:
            width = min(TOP, requests.row_length)
            one_request = _time_hessian(len(names), width, n_in_pool[n_in_pool > 0], random)
            pooling, adapting = seconds, ADAPTIVE_PASSES * one_request * min(n_in_reach, MOST_ROWS // width)
    proposing = _time_sampler(space, sampler, random)
    return Rehearsal(preparing, indexing, index_bytes, counting, proposing, ranking, pooling, adapting)


@dataclass(frozen=True)
class _SampleScores(ShardScores):
    def scaling(self, factor: str, choices: Choices) -> Scaling:
        """The global scale goes without its typical span, which would need the scores of every shard."""
        return scaling_of(self.factors[factor], choices)


def _time_kernel(
    scores: ShardScores, requests: Requests, metric: Metric
) -> tuple[float, float, float, float]:
    """Returns the first four values of a `Rehearsal`."""
    answers, depth = scores.store.folds.answers("tune"), depth_of(scores.store, metric)
    columns = [scores.columns(name) for name in scores.factors]
    block = RequestBlock(requests, scores.shard.in_phase[: len(requests)], columns)
    _, preparing = timed(lambda: build_index(answers, [block._replace(numbers=block.numbers[:2])], depth))
    index, indexing = timed(lambda: build_index(answers, [block], depth))
    if not index:
        return preparing, indexing / len(requests), 0, 0
    parts = [IndexPart.of(index, MetricTables.of(metric, answers, depth))]
    lanes = np.tile(np.cumsum([0, *map(len, columns[:-1])]), (LANES, 1))
    weights = np.ceil(np.random.default_rng(0).dirichlet([9] * len(columns), LANES) * WEIGHT_STEPS)
    counting = min(timed(lambda: total_points(parts, lanes, weights))[1] for _ in range(2)) / LANES
    return preparing, indexing / len(requests), index.words.nbytes / len(requests), counting / len(requests)


def _time_ranking(
    scores: ShardScores, requests: Requests, weight_sets: list[WeightSet]
) -> tuple[float, NDArray[np.intp]]:
    """Returns a request's seconds, and how many of each one's answers are in the first weight set's pool."""
    blender = Blender(weight_sets)

    def rank(count: int) -> list[np.intp]:
        rankings = enumerate(islice(blender.apply(requests, scores), count))
        return [
            np.count_nonzero(ranking.ranks(scores.answers(n), TOP)[:, 0] < TOP) for n, ranking in rankings
        ]

    rank(2)
    n_in_pool, seconds = timed(lambda: rank(len(requests)))
    return seconds / len(requests), np.array(n_in_pool)


def _random_point(space: Space, random: np.random.Generator) -> WeightSet:
    """Weights for about half of the factors, as a combination has, and any choices from their lists."""
    weights = random.random(len(space.factors))
    weights[weights < np.median(weights)] = 0
    indices = [int(random.integers(len(axis.values))) for axis in space.axes]
    return space.point(weights.tolist(), indices, inside=False)


def _time_hessian(
    n_factors: int, width: int, n_choices: NDArray[np.intp], random: np.random.Generator
) -> float:
    """One request's share in a Hessian of the adaptive blend's loss. Noise stands in for the features."""
    n_views = VIEWS * n_factors
    n_features = n_views * (2 + n_factors) + n_views * (n_views + 1) // 2
    features = random.random((len(n_choices), width, n_features), np.float32)
    requests = np.arange(len(n_choices)).repeat(n_choices)
    offered = np.ones((len(requests), width), bool)
    part = ChoiceData(features, requests, np.zeros_like(requests), offered, np.ones(len(requests)))
    with one_blas_thread():
        return min(timed(lambda: part.derivatives(np.zeros(n_features)))[1] for _ in range(2)) / len(
            n_choices
        )


def _time_sampler(space: Space, name: str, random: np.random.Generator) -> float:
    """The seconds that the sampler takes to propose one trial."""
    if len(space.factors) == 1:
        return 0
    start = space.even()
    sampler = import_module(SAMPLERS[name]).sample(SamplerContext(space, start, random, 100 * LANES, [start]))
    generation, n_trials = next(sampler), 0

    def propose() -> None:
        nonlocal generation, n_trials
        with suppress(StopIteration):
            while n_trials < GENERATIONS * LANES:
                n_trials += len(generation)
                generation = sampler.send(random.random(len(generation)).tolist())

    _, seconds = timed(propose)
    return seconds / max(n_trials, 1)
