"""Each user's best items under one blend, with their scores and each factor's share."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from factors.data import Floats, Mask, Training
from factors.errors import InputError
from factors.events.options import Predict
from factors.fitting import FittedFactor
from factors.folds import Requests
from factors.histories import Histories
from tuner.adaptive.coefficients import Coefficients
from tuner.ranking.blending import Blender, RankedList
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.scaling import Scaling
from tuner.rules.keeping import RuleKeeper
from tuner.spec.weights import Choices, WeightSet


@dataclass(frozen=True)
class Term:
    """One factor's part in a blend."""

    weight: float  # 0 where only the adaptive blend uses it
    scaling: Scaling
    fitted: FittedFactor | None  # None where its scores come with each request
    choices: Choices  # the plain blend's, from the lists that an adaptive blend's variants make
    missing: tuple[float, ...] = ()  # numbers that mean "no score" among those that come with a request

    def variant(self, choices: Choices) -> int:
        """The number of the factor's variant that has these choices."""
        return self._variants.index(self._variants[0] | choices) if self.fitted else 0

    @cached_property
    def _variants(self) -> list[Choices]:
        return self.fitted.factor.variants() if self.fitted else []


@dataclass(frozen=True)
class Request:
    k: int
    with_shares: bool = False
    wanted: Mask | None = None  # narrows the lists, and changes no score
    scores: Mapping[str, Rows] | None = None  # in place of those factors' own
    keeper: RuleKeeper | None = None  # applies the study's rules, and has been given `wanted` itself


@dataclass(frozen=True)
class FittedBlend:
    terms: dict[str, Term]
    adaptive: Coefficients | None = None

    @cached_property
    def weights(self) -> dict[str, float]:
        return {name: term.weight for name, term in self.terms.items() if term.weight}

    def lists(
        self, requests: Requests, request: Request, tie_breaks: Iterable[NDArray[np.intp] | None]
    ) -> Iterator[RankedList]:
        """A list for each request. One that gets no opinion is ordered by its tie-break, if it has one."""
        variants = {name: self._rows(name, requests.histories, request) for name in self.terms}
        rankings = self._blender.apply(requests, _Scores(self.terms, variants))
        for n, (ranking, tie_break) in enumerate(zip(rankings, tie_breaks, strict=True)):
            wanted, with_shares = request.wanted, request.with_shares
            if request.keeper:
                keeper = request.keeper.for_request(requests, n)
                yield keeper.best(ranking, request.k, with_shares=with_shares, tie_break=tie_break)
            else:
                yield ranking.best(request.k, wanted=wanted, with_shares=with_shares, tie_break=tie_break)

    @cached_property
    def _blender(self) -> Blender:
        options = {name: term.choices for name, term in self.terms.items()}
        return Blender([WeightSet(self.weights, options, self.adaptive)])

    def _rows(self, name: str, histories: Histories, request: Request) -> list[Rows]:
        """Returns each variant's raw scores. If the request brings scores, those serve for every variant."""
        if request.scores and name in request.scores:
            return [request.scores[name]]
        if (fitted := self.terms[name].fitted) is None:
            raise InputError(
                f'"{name}" is your own model, whose scores are not saved. '
                f'Give them in the call: scores={{"{name}": {{item: score, ...}}}}.'
            )
        return score_block(fitted, histories)


@dataclass(frozen=True)
class _Scores:
    terms: dict[str, Term]
    variants: dict[str, list[Rows]]

    def rows(self, factor: str, choices: Choices) -> Rows:
        variants = self.variants[factor]
        return variants[self.terms[factor].variant(choices)] if len(variants) > 1 else variants[0]

    def scaling(self, factor: str, _: Choices) -> Scaling:
        return self.terms[factor].scaling


@dataclass(frozen=True)
class Recommender:
    """Serves users by the blend, and those with no history by a factor that needs none, if one was chosen."""

    train: Training
    blend: FittedBlend
    for_new_users: FittedBlend | None
    popularity: Floats  # orders the items for a user about whom no factor has an opinion
    predict: Predict = "window"
    window: str | None = None

    def lists(
        self, histories: Histories, request: Request, evaluated: Container[int] = ()
    ) -> list[RankedList]:
        """The `evaluated` users get no tie-break, so that their lists are those that were measured."""
        users, found = histories.users.tolist(), dict[int, RankedList]()

        def serve(blend: FittedBlend, rows: list[int]) -> None:
            if rows:
                some = histories if len(rows) == len(users) else histories.of(np.array(rows))
                tie_breaks = [None if users[row] in evaluated else self._by_popularity for row in rows]
                lists = blend.lists(Requests.of(some, self.train.allowed), request, tie_breaks)
                found.update(zip(rows, lists, strict=True))

        if self.for_new_users is None:
            serve(self.blend, list(range(len(users))))
        else:
            is_empty = [start == end for start, end in pairwise(histories.starts.tolist())]
            is_new = self._are_new(histories, is_empty)
            serve(self.blend, [row for row, new in enumerate(is_new) if not new])
            # Where unknown items leave the blend with no opinion, the user is as good as new.
            for row, own in found.items():
                is_new[row] = is_empty[row] and own.no_opinion and users[row] not in evaluated
            serve(self.for_new_users, [row for row, new in enumerate(is_new) if new])
        return [found[row] for row in range(len(users))]

    def _are_new(self, histories: Histories, is_empty: list[bool]) -> list[bool]:
        if self.predict == "window" or not any(is_empty):
            return list(is_empty)
        # Events with unknown items make a user known, as they did in tuning.
        return list(np.logical_and(is_empty, np.logical_not(histories.extended)).tolist())

    @cached_property
    def _by_popularity(self) -> NDArray[np.intp]:
        """The allowed items, most popular first."""
        order = np.argsort(-self.popularity, kind="stable")
        return order[self.train.allowed[order]]
