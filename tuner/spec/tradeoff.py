"""The study's [tradeoff] table, the factor that it adds, and how that factor joins a weight set."""

import math
from typing import Annotated, Any

from pydantic import Field, field_validator

from factors.factor import Factor
from factors.kinds.column import ScoreColumn
from factors.kinds.item_value import ItemValue, Rarity
from factors.options import Options
from tuner.adaptive.coefficients import VIEW_FLOOR, VIEWS, Coefficients
from tuner.spec.metric import Metric
from tuner.spec.weights import WeightSet, rounded

TRADEOFF = "tradeoff"  # the added factor's name
OF_RARITY = ("coverage", "novelty")  # the measures that are not SQL
LONGEST_SEEN, USUAL_LENGTH = 100, 10  # A metric that looks deeper than the first doesn't say what users see.


class TradeoffOptions(Options):
    """What to get more of, and how much accuracy that may cost."""

    maximize: str
    give_up: float = 0.02
    k: Annotated[int, Field(ge=1, le=1000, strict=True)] | None = None  # how many listed items are measured

    @field_validator("maximize", mode="before")
    @classmethod
    def _check_measure(cls, value: Any) -> str:
        if not isinstance(value, str) or not value.strip():
            raise ValueError('give one measure: "coverage", "novelty", or SQL such as "price - cost".')
        return value.strip()

    @field_validator("give_up", mode="before")
    @classmethod
    def _check_share(cls, value: Any) -> Any:
        if isinstance(value, bool | str) or not hasattr(value, "__float__") or not 0 <= value <= 1:
            raise ValueError(f"{value!r} is not a share from 0 to 1. For 2% of the score, write 0.02.")
        return value

    def list_length(self, metric: Metric) -> int:
        """How many of a list's first items the measure looks at."""
        return self.k or (metric.k if metric.k <= LONGEST_SEEN else USUAL_LENGTH)

    def factor(self, *, of_candidates: bool) -> Factor:
        """The factor that moves the measure. Its scale makes a value count alike in every list."""
        if of_candidates:
            return ScoreColumn(value=self.maximize, scale=("global",), floor=(0.1,))
        if self.maximize.lower() in OF_RARITY:
            return Rarity(floor=(0,))
        return ItemValue(value=self.maximize, floor=(0,))


def with_tradeoff(weight_set: WeightSet, strength: float) -> WeightSet:
    """Adds the factor. `strength` is its weight, divided by all the other weights together."""
    in_use = {name: weight for name, weight in weight_set.weights.items() if weight}
    weights = rounded(in_use | {TRADEOFF: strength}, least_steps=1)
    adaptive = weight_set.adaptive
    if adaptive:
        # The added factor picks the items to reorder, and counts in their order by the plain blend's
        # exponent. Where that is below 1, or even negative, the factor makes up the rest as an input.
        if adaptive.plain < 1:
            adaptive = _with_input(adaptive, (1 - adaptive.plain) * strength * -math.log(VIEW_FLOOR))
        # The other weights have shrunk, and a higher exponent undoes that.
        adaptive = adaptive.model_copy(update={"plain": adaptive.plain / (1 - weights[TRADEOFF])})
    return WeightSet(weights, weight_set.options, adaptive).reduced()


def without_tradeoff(weight_set: WeightSet) -> WeightSet:
    """The reverse of `with_tradeoff`, but for the rounding of the weights."""
    weights = {name: weight for name, weight in weight_set.weights.items() if name != TRADEOFF}
    adaptive = weight_set.adaptive
    if adaptive:
        plain = adaptive.plain * (1 - weight_set.weights.get(TRADEOFF, 0))
        adaptive = _without_input(adaptive) if adaptive.factors[-1] == TRADEOFF else adaptive
        adaptive = adaptive.model_copy(update={"plain": plain})
    return WeightSet(rounded(weights), weight_set.options, adaptive).reduced()


def _with_input(old: Coefficients, of_share: float) -> Coefficients:
    """Makes the added factor the last of the factors. Only its share of the best score has a coefficient."""
    views, evidence = VIEWS * len(old.factors), 1 + len(old.factors)  # where its numbers go

    def inserted(row: tuple[float, ...], place: int, *numbers: float) -> tuple[float, ...]:
        return (*row[:place], *numbers, *row[place:])

    no_evidence, no_pairs = (0.0,) * (len(old.centres) + 1), (0.0,) * (views + VIEWS)
    changes = {
        "factors": (*old.factors, TRADEOFF),
        "centres": inserted(old.centres, evidence, 0.0),
        "spreads": inserted(old.spreads, evidence, 1.0),
        "linear": inserted(old.linear, views, of_share, 0.0),
        "evidence": (*(inserted(row, evidence, 0.0) for row in old.evidence), no_evidence, no_evidence),
        "pairs": (*(inserted(row, views, 0.0, 0.0) for row in old.pairs), no_pairs, no_pairs),
    }
    return old.model_copy(update=changes)


def _without_input(old: Coefficients) -> Coefficients:
    """Removes the last of the factors."""
    views, evidence = VIEWS * (len(old.factors) - 1), len(old.factors)  # where its numbers are

    def removed(row: tuple[float, ...], place: int, count: int = 1) -> tuple[float, ...]:
        return (*row[:place], *row[place + count :])

    changes = {
        "factors": old.factors[:-1],
        "centres": removed(old.centres, evidence),
        "spreads": removed(old.spreads, evidence),
        "linear": removed(old.linear, views, VIEWS),
        "evidence": tuple(removed(row, evidence) for row in old.evidence[:views]),
        "pairs": tuple(row[:views] for row in old.pairs[:views]),
    }
    return old.model_copy(update=changes)
