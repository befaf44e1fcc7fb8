"""Simple factors that need no tuning, to hold a user's own model against."""

from factors.factor import Factor
from factors.histories import Histories
from factors.kinds.popularity import Popularity
from factors.kinds.transitions import Transitions
from factors.kinds.user_knn import UserKnn

TRENDING = Popularity(half_life=("1d", "7d"))  # needs a calendar


def simple_factors(events: Histories) -> list[Factor]:
    """Those that the events allow, with popularity first."""
    return [Popularity(), UserKnn(), *([Transitions()] if events.steps is not None else [])]
