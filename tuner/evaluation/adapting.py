"""The stage after the search: fits the adaptive blend on the winner's best items for the tuning requests."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats
from factors.factor import ranged_together
from factors.fingerprint import fingerprint
from factors.folds import Answers, Folds
from factors.kinds.common.reproducible import one_blas_thread
from tuner.adaptive.coefficients import Coefficients, VariantInput
from tuner.adaptive.fitting import (
    N_PARTS,
    Example,
    HistoryShares,
    fit_adaptive,
    shares_by_history,
    useful_inputs,
)
from tuner.adaptive.reordering import Pool
from tuner.evaluation.measuring import LEAST_DEPTH, Measurer, Ranks
from tuner.ranking.blending import Blender
from tuner.spec.metric import Metric
from tuner.spec.weights import Choices, WeightSet
from tuner.store.keyed import KeyedFactor
from tuner.store.store import ShardScores

REVISION = 6  # Raise it when the fit changes, so that stored fits are not used again.
TOP = LEAST_DEPTH
MOST_FACTORS = 8  # The number of coefficients grows with the square of this.
MOST_SCREENED = 16  # factors, of which the useful ones are kept
MOST_VARIANTS = 8  # of one factor
LEAST_REQUESTS = 300  # with an answer in their pool; fewer can't show a gain of a few percent
LEAST_USERS = 30  # who make those requests, since cross-validation divides them by user
WEAK_PENALTY = 10
MOST_ROWS = 200_000  # requests × items in their pools


@dataclass(frozen=True)
class AdaptiveTuning:
    """The fitted adaptive blend, and how it did on the tuning requests."""

    weight_set: WeightSet
    ranks: Ranks  # cross-validated: each request's come from a fit that didn't see its user or its window
    plain_ranks: Ranks  # the winner's, with the same help from item bias terms
    penalty: float
    shares_by_history: list[HistoryShares]  # short histories first

    @property
    def holds_across_windows(self) -> bool:
        """Whether windows that the fit didn't see chose a weak penalty, which noise would not do."""
        windows = self.ranks.answers.windows
        return windows is not None and len(np.unique(windows)) >= N_PARTS and self.penalty <= WEAK_PENALTY


def tune_adaptive(
    measurer: Measurer, winner: WeightSet, names: Sequence[str], metric: Metric
) -> AdaptiveTuning | None:
    """`names` are its factors, the likeliest to help first, and `winner` has options for them all.

    Returns None if there are too few factors or requests. The result is kept in the store.
    """
    store, names = measurer.store, names[:MOST_SCREENED]
    (plain,) = measurer.ranks([winner], "tune")
    useful = requests_in_reach([plain], TOP)
    if len(names) < 2 or not are_enough(useful, plain.answers):
        return None
    variants = [
        VariantInput(factor=name, options=options)
        for name in sorted(names)
        for options in _other_choices(measurer.factors[name], winner.options.get(name, {}))
    ]
    requests = store.folds.tune[0].requests
    with_idle_time = requests.is_live and requests.events.elapsed is not None
    coefficients = Coefficients.neutral(TOP, sorted(names), variants, with_idle_time=with_idle_time)
    neutral = replace(winner, adaptive=coefficients).reduced()
    is_graded = _is_graded(metric, plain.answers)

    key = f"adaptive-{fingerprint(REVISION, measurer.fingerprint(neutral, 'tune'), is_graded)}"
    text, ranks = store.recall(key), store.recall(f"{key}-ranks")
    if text is None or ranks is None:
        fitted = _fit(measurer, neutral, names, plain, useful, metric)
        assert fitted.weight_set.adaptive
        shares = list(map(asdict, fitted.shares_by_history))
        about = json.dumps([fitted.weight_set.adaptive.model_dump(), fitted.penalty, shares])
        store.remember(key, np.frombuffer(about.encode(), np.uint8))
        store.remember(f"{key}-ranks", np.stack([fitted.ranks.ranks, fitted.plain_ranks.ranks]))
        return fitted
    stored, penalty, shares = json.loads(text.tobytes())
    return AdaptiveTuning(
        replace(neutral, adaptive=Coefficients.model_validate(stored)).reduced(),
        Ranks(plain.answers, ranks[0]),
        Ranks(plain.answers, ranks[1]),
        penalty,
        [HistoryShares(**group) for group in shares],
    )


def _fit(
    measurer: Measurer,
    neutral: WeightSet,
    names: Sequence[str],
    plain: Ranks,
    useful: NDArray[np.intp],
    metric: Metric,
) -> AdaptiveTuning:
    assert neutral.adaptive
    folds = measurer.store.folds
    sample = sample_of(folds, useful)
    (examples,), biases = examples_of(measurer, [neutral], sample, metric)
    threads = measurer.workers.here
    with one_blas_thread():
        is_useful = useful_inputs(neutral.adaptive, examples, neutral.support, threads)
        inputs, kept = _narrowed(neutral.adaptive, is_useful, names)
        examples = [example._replace(pool=example.pool.with_inputs(kept)) for example in examples]
        fit = fit_adaptive(inputs, examples, are_personal(measurer, inputs), threads, with_item_biases=biases)
    weight_set = replace(neutral, adaptive=fit.coefficients).reduced()

    # A request that the fit had no room for has no bias terms, so it can't be measured on equal terms.
    # Where users make many requests the sample is too small a part to decide, so the others count without.
    measures_others = len(sample) < len(useful) and not (biases and folds.noun == "user")
    others = measurer.ranks([weight_set], "tune")[0] if measures_others else plain
    return AdaptiveTuning(
        weight_set,
        with_sample(others, sample, fit.ranks),
        with_sample(plain, sample, fit.plain_ranks),
        fit.penalty,
        shares_by_history(fit.coefficients, examples, weight_set.used),
    )


def _narrowed(
    neutral: Coefficients, is_useful: Sequence[bool], names: Sequence[str]
) -> tuple[Coefficients, NDArray[np.intp]]:
    """Neutral coefficients for the useful inputs, and those inputs' numbers in `neutral`.

    A useful variant keeps its factor too. If there are too many factors, the first in `names` are kept.
    """
    useful = {name for (name, _), is_kept in zip(neutral.inputs, is_useful, strict=True) if is_kept}
    factors = sorted([name for name in names if name in useful][:MOST_FACTORS])
    variants = {
        n: variant
        for n, variant in enumerate(neutral.variants, len(neutral.factors))
        if is_useful[n] and variant.factor in factors
    }
    narrowed = Coefficients.neutral(
        neutral.top, factors, list(variants.values()), with_idle_time=neutral.reads_idle_time
    )
    return narrowed, np.array([*map(neutral.factors.index, factors), *variants])


def requests_in_reach(plain: Sequence[Ranks], top: int) -> NDArray[np.intp]:
    """The requests with an answer among some blend's first `top` items. Reordering changes no others."""
    is_in_a_pool = np.min([ranks.ranks for ranks in plain], axis=0) < top
    return np.unique(plain[0].answers.requests[is_in_a_pool])


def are_enough(requests: NDArray[np.intp], answers: Answers) -> bool:
    """Says whether the adaptive blend can be fitted and cross-validated on these requests."""
    return len(requests) >= LEAST_REQUESTS and len(np.unique(answers.users[requests])) >= LEAST_USERS


def sampling_order(folds: Folds) -> NDArray[np.intp]:
    """All the tuning requests, ordered so that any first part has the same share of each fold."""
    depth = np.concatenate([np.arange(len(fold.requests)) / len(fold.requests) for fold in folds.tune])
    return np.argsort(depth, kind="stable")


def sample_of(folds: Folds, requests: NDArray[np.intp]) -> NDArray[np.intp]:
    """Keeps as many of the tuning requests as the fit has room for, ascending."""
    room, order = MOST_ROWS // min(TOP, folds.tune[-1].requests.row_length), sampling_order(folds)
    return np.sort(order[np.isin(order, requests)][:room])


def examples_of(
    measurer: Measurer, weight_sets: Sequence[WeightSet], sample: NDArray[np.intp], metric: Metric
) -> tuple[list[list[Example]], bool]:
    """Returns the sample's examples for each adaptive weight set, and whether a fit needs item bias terms."""
    folds = measurer.store.folds
    answers = folds.answers("tune")
    shards = [s for s in measurer.store.shards("tune") if np.isin(s.in_phase, sample).any()]
    of_shards = measurer.on_shards(partial(_pools, sample), weight_sets, shards, "Adapting")
    grades = answers.grades.astype(np.float64) if _is_graded(metric, answers) else np.ones(len(answers.items))
    # Cross-validation over stretches of time sees through passing hits. Over users it can't.
    groups, by_time = answers.users, False
    if answers.windows is not None and len(present := np.unique(answers.windows[sample])) >= N_PARTS:
        groups = (present.searchsorted(answers.windows) * N_PARTS // len(present)).astype(np.int32)
        by_time = True
    plain = measurer.ranks([weight_set.plain for weight_set in weight_sets], "tune")
    examples: list[list[Example]] = [[] for _ in weight_sets]
    for request, pools in zip(sample, chain.from_iterable(of_shards), strict=True):
        own = answers.span(request)
        for found, (pool, terms), ranks in zip(examples, pools, plain, strict=True):
            found.append(Example(pool, terms, ranks.ranks[own], grades[own], groups[request]))
    return examples, folds.refits_for_test and not by_time


def are_personal(measurer: Measurer, inputs: Coefficients) -> list[bool]:
    """The best score of a factor such as popularity says nothing about the user, and drifts with the log."""
    factors = [measurer.factors[name].factor for name in inputs.factors]
    return [factor is None or factor.needs_history() for factor in factors]


def with_sample(others: Ranks, sample: NDArray[np.intp], of_sample: Sequence[NDArray[np.int32]]) -> Ranks:
    """Replaces the ranks of the sample's requests."""
    ranks = others.ranks.copy()
    for request, own in zip(sample, of_sample, strict=True):
        ranks[others.answers.span(request)] = own
    return Ranks(others.answers, ranks)


def _is_graded(metric: Metric, answers: Answers) -> bool:
    return metric.kind == "ndcg" and answers.gains is not None


def _pools(
    requests: NDArray[np.intp], scores: ShardScores, blender: Blender
) -> list[list[tuple[Pool, dict[str, Floats]]]]:
    """For each of the requests that are in the shard, each weight set's pool and plain terms."""
    # Each fold numbers its items in its own way, so no two folds may share a number.
    earlier_items = sum(len(fold.train.allowed) for fold in scores.store.folds.all[: scores.shard.fold])
    wanted, found = np.flatnonzero(np.isin(scores.shard.in_phase, requests)), []
    for ranking in blender.apply(scores.requests, scores, wanted.tolist()):
        pools = [ranking.pool(blend) for blend in range(len(blender.weight_sets))]
        found.append(
            [
                (pool._replace(items=pool.items + earlier_items), ranking.plain_terms(pool.items, blend))
                for blend, pool in enumerate(pools)
            ]
        )
    return found


def _other_choices(factor: KeyedFactor, chosen: Choices) -> list[Choices]:
    """Further inputs from a factor's lists. Two half-lives, for example, tell which items are rising.

    A served model scores every one of them, so a long list is cut to its ends and the chosen value.
    """
    grid: list[Choices] = [{}]
    # Options whose ranges were searched together have no scores for other mixes of their values.
    joint = ranged_together(factor.shortlist)
    for option, values in factor.search_space.items():
        if option in ("floor", "scale", *joint) or factor.is_costly:
            continue
        for kept in (values, dict.fromkeys([values[0], chosen[option], values[-1]])):
            if len(grid) * len(kept) <= MOST_VARIANTS:
                grid = [options | {option: value} for options in grid for value in kept]
                break
    return [options for options in grid if not options.items() <= chosen.items()]
