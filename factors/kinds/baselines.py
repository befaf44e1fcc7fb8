"""Simple factors that need no tuning, to compare a user's own model with."""

from factors.factor import Factor
from factors.histories import Histories
from factors.kinds.knn.user_knn import UserKnn
from factors.kinds.popularity import Popularity
from factors.kinds.transitions import Transitions

TRENDING = Popularity(half_life=("1d", "7d"))  # needs a calendar


def simple_factors(events: Histories) -> list[Factor]:
    """The simple factors that can be fitted to these events, with popularity first."""
    return [Popularity(), UserKnn(), *([Transitions()] if events.steps is not None else [])]
