"""Fits the adaptive blend's coefficients to some requests' pools and answers.

The logarithm of the adaptive score is linear in the coefficients, so the fit is a conditional logit.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats
from tuner.adaptive.coefficients import VIEWS, Coefficients
from tuner.adaptive.logit import ChoiceData, LogitFit, cross_validated, informative_groups
from tuner.adaptive.reordering import Pool, Reorderer, best_first, reordered, standardised

N_PARTS = 5  # for cross-validation
PENALTIES = (300, 30, 10, 3, 1, 0.3, 0.1, 0.03)
MOST_ANSWERS = 20  # of one request
LEAST_SPREAD = 0.5  # Otherwise the drift of a score that is alike for all users would pass for evidence.
EVIDENCE_SCALE = 0.3  # Smaller features are penalised more.
SHOWN_ITEMS = 10
HISTORY_GROUPS = 3
SCREENING_PENALTY = 1

# All requests of one window share its passing hits, and cross-validation over users can't reveal that. So
# the window's leading items get bias terms, which absorb those hits in the fit and are then thrown away.
BIASED_ITEMS = 48
BIAS_PENALTY = 8  # in requests: a prior that an item does about a third better or worse than it should
PENALTIES_WITH_BIASES = PENALTIES[:4]
OVERWHELMING_PENALTY = 1e7  # It leaves only the plain score and the bias terms.


class Example(NamedTuple):
    """One request to learn from."""

    pool: Pool
    plain_terms: dict[str, Floats]  # each factor's term in the logarithm of the pool's plain scores
    ranks: NDArray[np.int32]  # of its answers, under the plain blend
    grades: Floats  # of its answers
    group: int  # Cross-validation keeps a group's requests together.


@dataclass(frozen=True)
class HistoryShares:
    """Each factor's mean share in the first items' scores, for histories from `shortest` to `longest`."""

    shortest: int
    longest: int
    shares: dict[str, float]

    @property
    def lengths(self) -> str:
        return f"{self.shortest:,}–{self.longest:,}" if self.longest > self.shortest else f"{self.shortest:,}"


@dataclass(frozen=True)
class AdaptiveFit:
    """The coefficients, and for each example the ranks of its answers under a fit that didn't see it."""

    coefficients: Coefficients
    penalty: float
    ranks: list[NDArray[np.int32]]
    plain_ranks: list[NDArray[np.int32]]  # the plain blend's, with the same help from bias terms


def useful_inputs(
    neutral: Coefficients, examples: Sequence[Example], needed: Collection[str], threads: Executor
) -> list[bool]:
    """Says which of `neutral`'s inputs add to the others, in a quick fit without evidence or products.

    The factors that are `needed` count as useful.
    """
    pools, no_items = [example.pool for example in examples], np.empty(0, np.intp)
    features = _Features(neutral, pools, [False] * len(neutral.factors), no_items, is_linear=True)
    doubted = [n for n, (name, options) in enumerate(neutral.inputs) if options or name not in needed]
    groups = [slice(1 + VIEWS * n, 1 + VIEWS * (n + 1)) for n in doubted]
    parts, ridge = features.parts(examples), features.ridge(SCREENING_PENALTY, 0)
    verdicts = dict(zip(doubted, informative_groups(parts, ridge, groups, threads), strict=True))
    return [verdicts.get(n, True) for n in range(len(neutral.inputs))]


def fit_adaptive(
    neutral: Coefficients,
    examples: Sequence[Example],
    are_personal: Sequence[bool],
    threads: Executor,
    *,
    with_item_biases: bool,
) -> AdaptiveFit:
    """`neutral` names the inputs. Only a personal factor's best score counts as evidence."""
    problem = AdaptiveProblem(neutral, examples, are_personal, threads, with_item_biases=with_item_biases)
    fit = problem.fitted()
    plain_ranks = [example.ranks for example in examples]
    if with_item_biases:
        plain_ranks = problem.left_out_ranks(problem.fitted(OVERWHELMING_PENALTY))
    coefficients = problem.features.coefficients(fit.coefficients)
    return AdaptiveFit(coefficients, fit.penalty, problem.left_out_ranks(fit), plain_ranks)


class AdaptiveProblem:
    """Some examples as a conditional logit, in parts for cross-validation."""

    def __init__(
        self,
        neutral: Coefficients,
        examples: Sequence[Example],
        are_personal: Sequence[bool],
        threads: Executor,
        *,
        with_item_biases: bool,
    ) -> None:
        biased = _leading_items(examples, neutral.top)[: BIASED_ITEMS if with_item_biases else 0]
        self.features = _Features(neutral, [example.pool for example in examples], are_personal, biased)
        self._examples, self._parts, self._threads = examples, self.features.parts(examples), threads
        self._penalties = PENALTIES_WITH_BIASES if with_item_biases else PENALTIES
        self._bias_penalty = BIAS_PENALTY * sum(len(part.weights) for part in self._parts) / len(examples)

    def fitted(self, penalty: float | None = None) -> LogitFit:
        """Without a penalty, cross-validation chooses one."""
        penalties = self._penalties if penalty is None else [penalty]
        ridges = {tried: self.features.ridge(tried, self._bias_penalty) for tried in penalties}
        return cross_validated(self._parts, ridges, self._threads)

    def left_out_ranks(self, fit: LogitFit) -> list[NDArray[np.int32]]:
        """For each example, the ranks of its answers under the coefficients that didn't see it."""
        scorers = [self.features.scorer(coefficients) for coefficients in fit.left_out]
        in_parts = zip(self._examples, _part_numbers(self._examples), strict=True)
        return [reordered(example.ranks, scorers[part](example.pool)) for example, part in in_parts]


def shares_by_history(
    coefficients: Coefficients, examples: Sequence[Example], names: Sequence[str]
) -> list[HistoryShares]:
    """The named factors' shares for short, middling and long histories."""
    reorderer, of_examples = Reorderer(coefficients), []
    for example in examples:
        first = best_first(reorderer.scores(example.pool))[:SHOWN_ITEMS]
        of_examples.append(reorderer.shares(example.pool, example.plain_terms, names)[:, first].sum(axis=1))
    lengths, groups = np.array([example.pool.history_length for example in examples]), []
    starts = np.quantile(lengths, np.arange(HISTORY_GROUPS) / HISTORY_GROUPS, method="lower")
    for start, stop in pairwise([*np.unique(starts), np.inf]):
        members = (start <= lengths) & (lengths < stop)
        total = np.array(of_examples)[members].sum(axis=0)
        shares = dict(zip(names, _rounded(total / (total.sum() or 1)).tolist(), strict=True))
        groups.append(HistoryShares(int(start), int(lengths[members].max()), shares))
    return groups


class _Features:
    """An item's features, in the order of the logit's coefficients.

    They are the plain score, the views, the factors' views times the evidence, the products of two factors'
    views, and an indicator for each item that has a bias term.
    """

    def __init__(
        self,
        neutral: Coefficients,
        pools: Sequence[Pool],
        are_personal: Sequence[bool],
        biased_items: NDArray[np.intp],
        *,
        is_linear: bool = False,
    ) -> None:
        self.neutral, self.biased_items = neutral, biased_items
        self.evidence_scales = EVIDENCE_SCALE * np.array([True, *are_personal, True][: len(neutral.centres)])
        self.n_paired = 0 if is_linear else VIEWS * len(neutral.factors)
        evidence = np.ma.masked_invalid([pool.evidence[: len(neutral.centres)] for pool in pools])
        self.centres = _rounded(evidence.mean(axis=0).filled(0))
        self.spreads = _rounded(np.maximum(evidence.std(axis=0).filled(0), LEAST_SPREAD))
        self.pairs = np.triu_indices(self.n_paired)
        sizes = [1, len(neutral.linear), self.n_paired * len(self.centres), len(self.pairs[0])]
        self.ends = np.cumsum(sizes)  # of each group of features before the indicators

    def parts(self, examples: Sequence[Example]) -> list[ChoiceData]:
        """The examples in parts for cross-validation, with weights whose mean is 1."""
        part_of = _part_numbers(examples)
        parts = [
            self.choices([examples[n] for n in np.flatnonzero(part_of == part).tolist()])
            for part in range(N_PARTS)
        ]
        mean_weight = np.concatenate([part.weights for part in parts]).mean()
        return [replace(part, weights=part.weights / mean_weight) for part in parts]

    def choices(self, examples: Sequence[Example]) -> ChoiceData:
        """An answer in the pool is a choice. Its alternatives are the pool's items of a lower grade."""
        width = max(1, *(len(example.pool.items) for example in examples))
        features = np.zeros((len(examples), width, self.ends[-1] + len(self.biased_items)), np.float32)
        item_grades, places, weights = np.full((len(examples), width), np.inf), [], []
        for n, (pool, _, ranks, grades, _) in enumerate(examples):
            length = len(pool.items)
            in_pool = np.flatnonzero(ranks < length)
            if length:
                features[n, :length] = self._of_pool(pool)
            item_grades[n, :length] = 0
            item_grades[n, ranks[in_pool]] = grades[in_pool]
            kept = in_pool[best_first(grades[in_pool])[:MOST_ANSWERS]]
            places.append(ranks[kept])
            # Several answers of one request say less than as many requests would.
            weights.append(grades[kept] / grades.max() / np.sqrt(max(len(kept), 1)))
        requests = np.arange(len(examples)).repeat(list(map(len, places)))
        chosen = np.concatenate(places).astype(np.intp)
        is_worse = item_grades[requests] < item_grades[requests, chosen, None]
        offered = is_worse | (np.arange(width) == chosen[:, None])
        return ChoiceData(features, requests, chosen, offered, np.concatenate(weights))

    def ridge(self, penalty: float, bias_penalty: float) -> Floats:
        """Each feature's penalty. The plain score is spared, so a strong penalty leaves the plain order."""
        return np.repeat([0.01, penalty, bias_penalty], [1, self.ends[-1] - 1, len(self.biased_items)])

    def coefficients(self, of_features: Floats) -> Coefficients:
        """The logit's coefficients in the form that is saved, which has no bias terms."""
        plain, linear, evidence, upper_triangle, _ = np.split(of_features, self.ends)
        pairs = np.zeros((self.n_paired, self.n_paired))
        pairs[self.pairs] = upper_triangle
        arrays = {
            "centres": self.centres,
            "spreads": self.spreads,
            "plain": plain[0],
            "linear": linear,
            "evidence": evidence.reshape(self.n_paired, -1) * self.evidence_scales,
            "pairs": (pairs + pairs.T) / 2,
        }
        fitted = {key: _rounded(array).tolist() for key, array in arrays.items()}
        return Coefficients.model_validate(dict(self.neutral) | fitted)

    def scorer(self, of_features: Floats) -> Callable[[Pool], Floats]:
        """Scores a pool under the logit's coefficients, with the bias terms."""
        reorderer, biases = Reorderer(self.coefficients(of_features)), of_features[self.ends[-1] :]
        return lambda pool: reorderer.scores(pool) + biases @ (self.biased_items[:, None] == pool.items)

    def _of_pool(self, pool: Pool) -> NDArray[np.float32]:
        """Items × features. They are centred, which changes no order and spares float32's digits."""
        paired = pool.views[: self.n_paired].astype(np.float32)
        evidence = standardised(pool.evidence, self.centres, self.spreads) * self.evidence_scales
        by_evidence = (paired[:, None] * evidence.astype(np.float32)[:, None]).reshape(-1, len(pool.items))
        products, indicators = paired[self.pairs[0]] * paired[self.pairs[1]], self.biased_items[:, None]
        rows = [pool.plain[None], pool.views, by_evidence, products, indicators == pool.items]
        features = np.concatenate(rows, dtype=np.float32)
        features -= features.mean(axis=1, keepdims=True)
        return features.T


def _part_numbers(examples: Sequence[Example]) -> NDArray[np.intp]:
    return np.unique([example.group for example in examples], return_inverse=True)[1] % N_PARTS


def _leading_items(examples: Sequence[Example], top: int) -> NDArray[np.intp]:
    """The items by how often they are an answer, and then by how often the plain blend lists them early."""
    answers = [pool.items[ranks[ranks < len(pool.items)]] for pool, _, ranks, _, _ in examples]
    shown = [example.pool.items[:SHOWN_ITEMS] for example in examples]
    n_items = 1 + max(example.pool.items.max(initial=-1) for example in examples)
    as_answer, as_shown = (
        np.bincount(np.concatenate(items), minlength=n_items) for items in (answers, shown)
    )
    return best_first(as_answer + as_shown / top)


def _rounded(numbers: Floats) -> Floats:
    return np.round(numbers, 4) + 0.0  # Adding 0 turns −0 into 0.
