"""The stage after the search: fits the adaptive blend on the winner's best items for the tuning requests."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from factors.factor import ranged_together
from factors.fingerprint import fingerprint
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
from tuner.adaptive.reordering import Floats, Pool
from tuner.evaluation.measuring import Measurer, Ranks
from tuner.ranking.blending import Blender
from tuner.spec.metric import Metric
from tuner.spec.weights import Choices, WeightSet
from tuner.store.keyed import KeyedFactor
from tuner.store.store import ShardScores

REVISION = 6  # Raise it when the fit changes, so that stored fits are not used again.
TOP = 100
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
    # Reordering changes nothing for a request with no answer among its first items.
    useful = np.unique(plain.answers.requests[plain.ranks < TOP])
    if (
        len(names) < 2
        or len(useful) < LEAST_REQUESTS
        or len(np.unique(plain.answers.users[useful])) < LEAST_USERS
    ):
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
    is_graded = metric.kind == "ndcg" and plain.answers.gains is not None

    key = f"adaptive-{fingerprint(REVISION, measurer.fingerprint(neutral, 'tune'), is_graded)}"
    text, ranks = store.recall(key), store.recall(f"{key}-ranks")
    if text is None or ranks is None:
        fitted = _fit(measurer, neutral, names, plain, useful, is_graded)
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
    is_graded: bool,
) -> AdaptiveTuning:
    assert neutral.adaptive
    folds, answers = measurer.store.folds, plain.answers
    sample = _sample(measurer, useful)
    shards = [s for s in measurer.store.shards("tune") if np.isin(s.in_phase, sample).any()]
    pools = chain.from_iterable(measurer.on_shards(partial(_pools, sample), [neutral], shards, "Adapting"))
    grades = answers.grades.astype(np.float64) if is_graded else np.ones(len(answers.items))
    # Cross-validation over stretches of time sees through passing hits. Over users it can't.
    groups, by_time = answers.users, False
    if answers.windows is not None and len(present := np.unique(answers.windows[sample])) >= N_PARTS:
        groups = (present.searchsorted(answers.windows) * N_PARTS // len(present)).astype(np.int32)
        by_time = True
    examples = [
        Example(pool, terms, plain.ranks[answers.span(n)], grades[answers.span(n)], groups[n])
        for n, (pool, terms) in zip(sample, pools, strict=True)
    ]
    threads, biases = measurer.workers.here, folds.refits_for_test and not by_time
    with one_blas_thread():
        is_useful = useful_inputs(neutral.adaptive, examples, neutral.support, threads)
        inputs, kept = _narrowed(neutral.adaptive, is_useful, names)
        examples = [example._replace(pool=example.pool.with_inputs(kept)) for example in examples]
        # The best score of a factor such as popularity says nothing about the user, and drifts with the log.
        factors = [measurer.factors[name].factor for name in inputs.factors]
        are_personal = [factor is None or factor.needs_history() for factor in factors]
        fit = fit_adaptive(inputs, examples, are_personal, threads, with_item_biases=biases)
    weight_set = replace(neutral, adaptive=fit.coefficients).reduced()

    def with_sample(others: Ranks, of_sample: Sequence[NDArray[np.int32]]) -> Ranks:
        ranks = others.ranks.copy()
        for n, own in zip(sample, of_sample, strict=True):
            ranks[answers.span(n)] = own
        return Ranks(answers, ranks)

    # A request that the fit had no room for has no bias terms, so it can't be measured on equal terms.
    # Where users make many requests the sample is too small a part to decide, so the others count without.
    measures_others = len(sample) < len(useful) and not (biases and folds.noun == "user")
    others = measurer.ranks([weight_set], "tune")[0] if measures_others else plain
    return AdaptiveTuning(
        weight_set,
        with_sample(others, fit.ranks),
        with_sample(plain, fit.plain_ranks),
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


def _sample(measurer: Measurer, requests: NDArray[np.intp]) -> NDArray[np.intp]:
    """Keeps as many requests as the fit has room for, taking the same share from the start of each fold."""
    folds = measurer.store.folds.tune
    room = MOST_ROWS // min(TOP, folds[-1].requests.row_length)
    depth = np.concatenate([np.arange(len(fold.requests)) / len(fold.requests) for fold in folds])
    return np.sort(requests[np.argsort(depth[requests], kind="stable")[:room]])


def _pools(
    requests: NDArray[np.intp], scores: ShardScores, blender: Blender
) -> list[tuple[Pool, dict[str, Floats]]]:
    """The pool and the plain terms of those of the requests that are in the shard."""
    # Each fold numbers its items in its own way, so no two folds may share a number.
    earlier_items = sum(len(fold.train.allowed) for fold in scores.store.folds.all[: scores.shard.fold])
    wanted, found = np.flatnonzero(np.isin(scores.shard.in_phase, requests)), []
    for ranking in blender.apply(scores.requests, scores, wanted.tolist()):
        pool = ranking.pool()
        found.append((pool._replace(items=pool.items + earlier_items), ranking.plain_terms(pool.items)))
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
