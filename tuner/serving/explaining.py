"""Says why a model scores an item as it does: each factor's share, and the user's items that count most.

No kind has code of its own for this. A factor scores the history with each item left out, and an item counts
for as much as the raw score then falls.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from factors.data import Floats, Indices
from factors.factor import GivenScores, ListScores, Scores, SharedRows
from factors.folds import block_size
from factors.histories import Histories
from tuner.serving.lists import Term

MOST_LEFT_OUT = 256  # A longer history's items are first left out in so many groups.
KEPT_GROUPS = MOST_LEFT_OUT // 4
LEAST_PERSONAL = 0.2  # Unless the user's other items make this share of a score, they are not its reason.
NEGLIGIBLE = 1e-6  # of the raw score; a smaller fall is float32's rounding


@dataclass(frozen=True)
class Explanation:
    """What `Model.explain` found.

    Attributes:
        item: The item's ID.
        score: Its score, as `recommend` gives it.
        shares: Each factor's share in that score, the largest first. All are 0 if no factor lifts the item.
        items: For each factor, pairs of one of the user's items and how far the factor's raw score falls
            without it, the largest first. The list is empty for a factor that doesn't read the history.
        because: The user's other items that count most over all factors, for "Because you bought ...". It is
            empty unless they make a fifth of the score together, as when an item is merely popular.
        is_repeat: Whether the item itself is in the user's history, for "Buy again".
    """

    item: str
    score: float
    shares: dict[str, float]
    items: dict[str, list[tuple[str, float]]]
    because: list[str]
    is_repeat: bool

    @classmethod
    def of(
        cls,
        item: str,
        score: float,
        shares: dict[str, float],
        falls: dict[str, dict[str, float]],
        k: int,
        *,
        is_repeat: bool,
    ) -> "Explanation":
        """`falls` has each factor's items. The best k of each are kept."""
        shares = dict(_largest_first(shares))
        overall: dict[str, float] = {}
        for name, share in shares.items():
            total = sum(falls[name].values())
            for own, fall in falls[name].items():
                overall[own] = overall.get(own, 0.0) + share * fall / total
        items = {name: _largest_first(falls[name])[:k] for name in shares}
        others = {own: part for own, part in overall.items() if own != item and part > 0}
        because = [own for own, _ in _largest_first(others)[:k]]
        return cls(
            item, score, shares, items, because if sum(others.values()) >= LEAST_PERSONAL else [], is_repeat
        )


def _largest_first(numbers: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(numbers.items(), key=lambda pair: -pair[1])


def falls_without(term: Term, history: Histories, item: int) -> dict[int, float]:
    """For the items of one history, how far the item's raw score falls without each, where it does fall.

    That is exact for up to MOST_LEFT_OUT items. Among more, it looks into the groups of consecutive items
    that matter most, so the cost grows about as the history does, and not as its square.
    """
    fitted, suspects = term.fitted, history.items_of(0)
    if not fitted or isinstance(fitted.factor, GivenScores) or not fitted.factor.needs_history():
        return {}
    if history.age is not None:
        suspects = suspects[np.argsort(history.age, kind="stable")]
    while len(suspects) > MOST_LEFT_OUT:
        groups = np.array_split(suspects, MOST_LEFT_OUT)
        kept = np.argsort(-_falls(term, history, item, groups), kind="stable")[:KEPT_GROUPS]
        suspects = np.concatenate([groups[n] for n in np.sort(kept)])
    falls = _falls(term, history, item, list(suspects[:, None]))
    return {own: fall for own, fall in zip(suspects.tolist(), falls.tolist(), strict=True) if fall > 0}


def _falls(term: Term, history: Histories, item: int, groups: list[Indices]) -> Floats:
    """How far the raw score falls without each group of the history's items, with shape (groups,)."""
    assert term.fitted
    # The whole history is scored in the same way, since a kind may keep other scores for a known user.
    left_out, size = [history.items[:0], *groups], block_size(max(history.n_items, len(history.items)))
    parts = []
    for start in range(0, len(left_out), size):
        blocks = term.fitted.score(_without(history, left_out[start : start + size]))
        parts.append(_column(blocks[term.variant(term.choices)], item))
    raw = np.concatenate(parts).astype(np.float64)
    is_scored = np.isfinite(raw)
    raw[~is_scored] = raw.min(initial=0, where=is_scored)  # A missing score ranks as the lowest.
    falls: Floats = raw[0] - raw[1:]
    return np.where(np.abs(falls) > NEGLIGIBLE * abs(raw[0]), falls, 0)


def _without(history: Histories, groups: list[Indices]) -> Histories:
    """A copy of one history for each group, without the events of that group's items."""
    events = [np.flatnonzero(~np.isin(history.items, group)) for group in groups]
    return history.keeping(
        np.concatenate(events),
        users=history.users.repeat(len(groups)),
        starts=np.cumsum([0, *map(len, events)], dtype=np.int32),
        extended=True,
    )


def _column(scores: Scores, item: int) -> NDArray[np.float32]:
    """One item's raw score for each history of a block."""
    assert not isinstance(scores, ListScores)
    if isinstance(scores, SharedRows):
        return np.asarray(scores.rows[scores.row_of, item])
    return np.asarray(scores[:, [item]].toarray()[:, 0] if isinstance(scores, csr_array) else scores[:, item])
