"""The factor kinds, by their name in a study file. Heavy libraries load only when one is fitted."""

from factors.factor import Factor
from factors.kinds.affinity import Affinity
from factors.kinds.item_knn import ItemKnn
from factors.kinds.popularity import Popularity
from factors.kinds.transitions import Transitions
from factors.kinds.user_knn import UserKnn

KINDS: dict[str, type[Factor]] = {
    "popularity": Popularity,
    "user-knn": UserKnn,
    "item-knn": ItemKnn,
    "transitions": Transitions,
    "affinity": Affinity,
}
