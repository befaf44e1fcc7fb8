"""The factor kinds, by their name in a study file. Heavy libraries load only when one is fitted."""

from factors.factor import Factor
from factors.kinds.affinity import Affinity
from factors.kinds.als import Als
from factors.kinds.column import ScoreColumn
from factors.kinds.covisitation import CoVisitation
from factors.kinds.ease import Ease
from factors.kinds.history import History
from factors.kinds.item_value import ItemValue, Rarity
from factors.kinds.knn.item_knn import ItemKnn
from factors.kinds.knn.user_knn import UserKnn
from factors.kinds.popularity import Popularity
from factors.kinds.queues import Queues
from factors.kinds.random_walk import RandomWalk
from factors.kinds.scores import OutsideScores
from factors.kinds.spectral import Spectral
from factors.kinds.timeliness import ItemAge, Trend
from factors.kinds.transitions import Transitions

KINDS: dict[str, type[Factor]] = {
    "popularity": Popularity,
    "history": History,
    "user-knn": UserKnn,
    "item-knn": ItemKnn,
    "transitions": Transitions,
    "affinity": Affinity,
    "queues": Queues,
    "scores": OutsideScores,
    "ease": Ease,
    "als": Als,
    "random-walk": RandomWalk,
    "co-visitation": CoVisitation,
    "spectral": Spectral,
    "trend": Trend,
    "item-age": ItemAge,
    "item-value": ItemValue,
    "rarity": Rarity,
}
ALL_KINDS = KINDS | {"column": ScoreColumn}  # KINDS are for studies of events, and "column" for candidates
# Version 0.2 lacked these, so its users may have given the names to kinds of their own.
LATER_KINDS = {"co-visitation", "spectral", "trend", "item-age", "item-value", "rarity"}


def is_built_in(factor: Factor) -> bool:
    """The name doesn't tell, since a user's own kind may have that of a built-in one."""
    return type(factor) in ALL_KINDS.values()
