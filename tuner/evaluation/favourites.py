"""Notices a user attribute that is a favourite item or category, worked out from all of the user's events.

Such a value is one that the user has chosen, and often the one that they have chosen most. Where the earlier
events don't bear it out, the later ones then must. For an honest attribute, that is left to chance.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betainc

from factors.data import Attribute, Indices, Training
from factors.tables.coding import look_up, positions
from tuner.evaluation.intervals import Sample

LEAST_EXPECTED_MISSES = 10  # with fewer, chance could explain that there are none
MOST_SHARE_OF_MISSES = 0.5  # of those that chance would give


def favourite_evidence(attribute: str, earlier: Training, whole: Training) -> Iterator[str]:
    """`earlier` has the events before the first cut, and `whole` has all events."""
    given, n_users = earlier.user_attributes[attribute], len(whole.user_ids)
    of_users = Attribute(look_up(given.codes, positions(whole.user_ids, earlier.user_ids)), given.values)
    # The earlier events, followed by all events. Users and items are numbered as in `whole`.
    n_earlier = len(earlier.histories.items)
    users = np.append(
        positions(earlier.user_ids, whole.user_ids).repeat(np.diff(earlier.histories.starts)),
        np.arange(n_users, dtype=np.int32).repeat(np.diff(whole.histories.starts)),
    )
    items = np.append(
        positions(earlier.item_ids, whole.item_ids)[earlier.histories.items], whole.histories.items
    )
    for of_events in _labels(users, items, of_users, whole):
        named = look_up(positions(of_users.values, of_events.values), of_users.codes)
        before, overall = (
            _counts(users[part], of_events.codes[part], (n_users, len(of_events.values)))
            for part in (slice(n_earlier), slice(n_earlier, None))
        )
        judged = np.flatnonzero((named >= 0) & (before.sum(axis=1) > 0))
        if len(judged):
            yield from _borne_out_later(named[judged], before[judged], overall[judged])


def _borne_out_later(named: Indices, before: csr_array, overall: csr_array) -> Iterator[str]:
    """`named` is each user's label. The others count each user's events by label: (users, labels)."""
    matches, all_matches = (counts[np.arange(len(named)), named] for counts in (before, overall))
    n_later, usual_share = overall.sum(axis=1) - before.sum(axis=1), matches.sum() / before.sum()
    # A favourite may be any label that the user has chosen, or the one that they have chosen most.
    for what, least in (("chosen it", 1), ("chosen it most", before.max(axis=1).toarray().ravel())):
        behind = (matches < least) & (n_later > 0)
        needed, tries, missed = (least - matches)[behind], n_later[behind], (all_matches < least)[behind]
        # This is the binomial chance of fewer than `needed` matches in so many tries.
        by_chance = np.where(needed > tries, 1, 1 - betainc(needed, tries - needed + 1, usual_share))
        if (
            by_chance.sum() >= LEAST_EXPECTED_MISSES
            and Sample(MOST_SHARE_OF_MISSES * by_chance - missed).interval.low > 0
        ):
            yield (
                f"it behaves like a favourite, since of {len(missed):,} users who had not yet {what}, "
                f"{1 - missed.mean():.0%} catch up later, and chance would give {1 - by_chance.mean():.0%}"
            )


def _labels(users: Indices, items: Indices, of_users: Attribute, whole: Training) -> Iterator[Attribute]:
    """Labels some events by all that a user's value may name: the item, its attributes, or its category."""
    yield Attribute(items, whole.item_ids)
    for of_items in whole.item_attributes.values():
        yield Attribute(look_up(of_items.codes, items), of_items.values)
    # No table may give the categories. Each half of the users then tells them for the other half's events.
    in_first_half = np.arange(len(whole.user_ids)) % 2 == 0
    first, second = (
        look_up(_categories(Attribute(np.where(half, of_users.codes, -1), of_users.values), whole), items)
        for half in (in_first_half, ~in_first_half)
    )
    yield Attribute(np.where(in_first_half[users], second, first), of_users.values)


def _categories(of_users: Attribute, whole: Training) -> Indices:
    """For each item, the value that is most overrepresented among its users, or -1 if none has one."""
    pairs, shape = whole.histories, (len(whole.item_ids), len(of_users.values))
    counts = _counts(pairs.pair_items, of_users.codes.repeat(np.diff(pairs.pair_starts)), shape)
    if not counts.nnz:
        return np.full(shape[0], -1, np.int32)
    n_users, usual_shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    counts.data -= n_users.repeat(np.diff(counts.indptr)) * usual_shares[counts.indices]
    return np.where(n_users > 0, counts.argmax(axis=1).ravel(), -1).astype(np.int32)


def _counts(rows: Indices, columns: Indices, shape: tuple[int, int]) -> csr_array:
    """How often each cell is named. Entries with a row or a column of -1 don't count."""
    known = (rows >= 0) & (columns >= 0)
    return csr_array((np.ones(known.sum()), (rows[known], columns[known])), shape=shape)
