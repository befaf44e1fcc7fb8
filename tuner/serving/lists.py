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
from tuner.ranking.blend import Floats, blend, top_items
from tuner.ranking.log_scores import Column, UserLogScores, walk_log_scores
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.scaling import LAST, UNITS_PER_NAT, Scaling
from tuner.spec.weights import WEIGHT_STEPS


class UserList(NamedTuple):
    items: NDArray[np.intp]
    scores: Floats
    shares: dict[str, Floats]  # by factor, where they were asked for
    no_opinion: bool  # the blend scores all the user's candidates alike


@dataclass(frozen=True)
class Term:
    """One factor's part in a blend."""

    weight: float
    scaling: Scaling
    fitted: FittedFactor | None  # None where its scores come with each request


@dataclass(frozen=True)
class Request:
    k: int
    with_shares: bool = False
    wanted: Mask | None = None  # narrows the lists, and changes no score
    scores: Mapping[str, Rows] | None = None  # in place of those factors' own


@dataclass(frozen=True)
class FittedBlend:
    terms: dict[str, Term]

    @cached_property
    def steps(self) -> Floats:
        return np.array([term.weight * WEIGHT_STEPS for term in self.terms.values()])

    def lists(
        self, block: Training, request: Request, tie_breaks: Iterator[Floats | None]
    ) -> Iterator[UserList]:
        """For the block's histories. A user who gets no opinion is served by their tie-break, if any."""
        columns = [
            Column(self._rows(name, block.histories, request), t.scaling) for name, t in self.terms.items()
        ]
        for user, tie_break in zip(
            walk_log_scores(block, range(len(block.histories.users)), columns), tie_breaks, strict=True
        ):
            blended = blend(user.log_scores, self.steps, user.candidates)
            n_best = np.count_nonzero(blended == blended.max())
            no_opinion = bool(1 < n_best == np.count_nonzero(user.candidates))
            order = (
                np.where(user.candidates, tie_break, -np.inf)
                if no_opinion and tie_break is not None
                else blended
            )
            items = top_items(
                order if request.wanted is None else np.where(request.wanted, order, -np.inf), request.k
            )
            scores = np.exp((blended[items] - self.steps @ user.tops) / (UNITS_PER_NAT * WEIGHT_STEPS))
            shares = _shares(user, self.steps, items) * (scores > 0) if request.with_shares else ()
            yield UserList(items, scores, dict(zip(self.terms, shares, strict=False)), no_opinion)

    def _rows(self, name: str, histories: Histories, request: Request) -> Rows:
        if request.scores and name in request.scores:
            return request.scores[name]
        if (fitted := self.terms[name].fitted) is None:
            raise InputError(
                f'"{name}" is your own model, whose scores are not saved. '
                f'Give them in the call: scores={{"{name}": {{item: score, ...}}}}.'
            )
        return score_block(fitted, histories)[0]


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
