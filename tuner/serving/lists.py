"""Each user's best items under one blend, with their scores and each factor's share."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask, Training
from factors.errors import InputError
from factors.fitting import FittedFactor
from factors.histories import Histories
from tuner.ranking.adaptive import UNSCALED, Pool, Reorderer, best_first
from tuner.ranking.blend import Floats, blend, top_items
from tuner.ranking.log_scores import Column, UserLogScores, walk_log_scores
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Scaling
from tuner.spec.adaptive import Adaptive
from tuner.spec.weights import WEIGHT_STEPS, Choices

MOST_LIFT = 700  # in nats; any more would overflow


class UserList(NamedTuple):
    items: NDArray[np.intp]
    scores: Floats
    shares: dict[str, Floats]  # by factor, where they were asked for
    no_opinion: bool = False  # the blend scores all the user's candidates alike


@dataclass(frozen=True)
class Term:
    """One factor's part in a blend."""

    weight: float  # 0 where only the adaptive blend uses it
    scaling: Scaling
    fitted: FittedFactor | None  # None where its scores come with each request
    choices: Choices  # the plain blend's, from the lists that an adaptive blend's variants make
    missing: tuple[float, ...] = ()  # numbers that mean "no score" among those that come with a request

    def variant(self, options: Choices) -> int:
        """Which of its scores have these options, and otherwise the plain blend's."""
        variants = self.fitted.factor.variants() if self.fitted else [options]
        return variants.index(variants[0] | self.choices | options)


@dataclass(frozen=True)
class Request:
    k: int
    with_shares: bool = False
    wanted: Mask | None = None  # narrows the lists, and changes no score
    scores: Mapping[str, Rows] | None = None  # in place of those factors' own


@dataclass(frozen=True)
class FittedBlend:
    terms: dict[str, Term]
    adaptive: Adaptive | None = None

    @cached_property
    def weights(self) -> dict[str, float]:
        return {name: term.weight for name, term in self.terms.items() if term.weight}

    @cached_property
    def steps(self) -> Floats:
        return np.array([weight * WEIGHT_STEPS for weight in self.weights.values()])

    @cached_property
    def _reorderer(self) -> Reorderer | None:
        return Reorderer(self.adaptive) if self.adaptive else None

    @cached_property
    def _columns(self) -> list[tuple[str, int, Scaling]]:
        """The factor and variant of each: the plain blend's, and then the adaptive blend's inputs."""
        terms, inputs = self.terms, self.adaptive.inputs if self.adaptive else []
        plain = [(name, terms[name].variant({}), terms[name].scaling) for name in self.weights]
        return plain + [(name, terms[name].variant(options), UNSCALED) for name, options in inputs]

    def lists(
        self, block: Training, request: Request, tie_breaks: Iterator[Floats | None]
    ) -> Iterator[UserList]:
        """For the block's histories. A user who gets no opinion is served by their tie-break, if any."""
        rows = {name: self._rows(name, block.histories, request) for name in self.terms}
        columns = [Column(rows[name][n % len(rows[name])], scaling) for name, n, scaling in self._columns]
        walk, n_plain = walk_log_scores(block, range(len(block.histories.users)), columns), len(self.steps)
        for row, ((candidates, log_scores, tops), tie_break) in enumerate(zip(walk, tie_breaks, strict=True)):
            user = UserLogScores(candidates, log_scores[:n_plain], tops[:n_plain])
            blended = order = blend(user.log_scores, self.steps, candidates)
            n_best = np.count_nonzero(blended == blended.max())
            no_opinion = bool(1 < n_best == np.count_nonzero(candidates))
            if no_opinion and tie_break is not None:
                order = np.where(candidates, tie_break, -np.inf)
            elif self._reorderer:
                starts = block.histories.pair_starts
                length, top = starts[row + 1] - starts[row], self._reorderer.adaptive.top
                pool = Pool.of(blended, log_scores[n_plain:], length, top)
                yield self._reordered(self._reorderer, pool, user, blended, request)
                continue
            yield self._listed(user, blended, order, request)._replace(no_opinion=no_opinion)

    def _listed(self, user: UserLogScores, blended: Floats, order: Floats, request: Request) -> UserList:
        items = top_items(
            order if request.wanted is None else np.where(request.wanted, order, -np.inf), request.k
        )
        scores = self._scores(user, blended[items])
        shares = _shares(user, self.steps, items) * (scores > 0) if request.with_shares else ()
        return UserList(items, scores, dict(zip(self.weights, shares, strict=False)))

    def _reordered(
        self, reorderer: Reorderer, pool: Pool, user: UserLogScores, blended: Floats, request: Request
    ) -> UserList:
        """The pool, whose scores rise from the plain blend's lowest in it, and then the other items."""
        logs = reorderer.scores(pool)
        first = best_first(logs)
        first = (first if request.wanted is None else first[request.wanted[pool.items[first]]])[: request.k]
        lifts = np.exp(np.minimum(logs[first] - logs.min(initial=np.inf), MOST_LIFT))
        found = UserList(pool.items[first], self._scores(user, blended[pool.items[-1:]]) * lifts, {})
        if request.with_shares:
            names = list(dict.fromkeys([*self.weights, *reorderer.adaptive.factors]))
            parts = dict(zip(self.weights, self.steps[:, None] * user.log_scores[:, pool.items], strict=True))
            found.shares.update(zip(names, reorderer.shares(pool, parts, names)[:, first], strict=True))
        if len(first) == request.k:
            return found
        others = blended.copy()
        others[pool.items] = -np.inf
        rest = self._listed(user, blended, others, replace(request, k=request.k - len(first)))
        shares = {n: np.append(own, rest.shares.get(n, 0 * rest.scores)) for n, own in found.shares.items()}
        return UserList(np.append(found.items, rest.items), np.append(found.scores, rest.scores), shares)

    def _scores(self, user: UserLogScores, blended: Floats) -> Floats:
        scores: Floats = np.exp((blended - self.steps @ user.tops) / (UNITS_PER_NAT * WEIGHT_STEPS))
        return scores

    def _rows(self, name: str, histories: Histories, request: Request) -> list[Rows]:
        """Each variant's. Scores that come with the request stand for them all."""
        if request.scores and name in request.scores:
            return [request.scores[name]]
        if (fitted := self.terms[name].fitted) is None:
            raise InputError(
                f'"{name}" is your own model, whose scores are not saved. '
                f'Give them in the call: scores={{"{name}": {{item: score, ...}}}}.'
            )
        return score_block(fitted, histories)


@dataclass(frozen=True)
class Lister:
    """Serves users by the blend, and those with no history by a factor that needs none, if one was chosen."""

    train: Training
    blend: FittedBlend
    for_new_users: FittedBlend | None
    popularity: Floats  # orders the items for a user about whom no factor has an opinion

    def lists(self, histories: Histories, request: Request, evaluated: Container[int] = ()) -> list[UserList]:
        """The `evaluated` users get no tie-break, so that their lists are those that were measured."""
        is_new = (histories.starts[1:] == histories.starts[:-1]) & (self.for_new_users is not None)
        found: dict[int, UserList] = {}
        for chosen, rows in (
            (self.blend, np.flatnonzero(~is_new)),
            (self.for_new_users, np.flatnonzero(is_new)),
        ):
            if chosen and len(rows):
                some = histories if len(rows) == len(is_new) else histories.part(rows)
                tie_breaks = (None if user in evaluated else self.popularity for user in some.users.tolist())
                lists = chosen.lists(replace(self.train, histories=some), request, tie_breaks)
                found |= zip(rows.tolist(), lists, strict=True)
        return [found[row] for row in range(len(is_new))]


def _shares(user: UserLogScores, steps: Floats, items: NDArray[np.intp]) -> Floats:
    """Each factor's part in lifting an item's log score above that factor's weakest candidate."""
    counted = user.candidates & (user.log_scores > LAST)  # a d of 0 has no logarithm
    weakest = user.log_scores.min(axis=1, where=counted, initial=np.inf, keepdims=True)
    lifts = steps[:, None] * np.maximum(user.log_scores[:, items].astype(np.float64) - weakest, 0)
    shares: Floats = lifts / np.maximum(lifts.sum(axis=0), 1)  # lifts are whole numbers, so only 0 is below 1
    return shares
