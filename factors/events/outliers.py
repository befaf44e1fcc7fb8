"""Finds IDs that are far beyond every other user, such as a crawler or the one that all guests share.

Such an ID links every item to every other, which drowns what the real users show.
"""

import numpy as np
from numpy.typing import NDArray

from factors.data import Mask

LEAST_ITEMS = 100
MOST_USERS = 0.02  # the share of the users who may be outliers, but always one
TIMES_BEYOND = 5
WIDE, NEARLY_ALL = 0.05, 0.75  # shares of the catalogue


def find_outliers(lengths: NDArray[np.intp], n_items: int) -> Mask:
    """Marks the few users, such as crawlers, who have far more items than anyone else.

    `lengths` has each user's number of distinct items. Real heavy users form a long tail with no such gap.
    """
    longest = np.sort(lengths[lengths > 0])[::-1].astype(np.float64)
    n = min(max(1, int(MOST_USERS * len(longest))), len(longest) - 1)
    if n < 1:
        return np.zeros(len(lengths), bool)
    links_after = np.cumsum(longest[::-1] ** 2)[::-1][1 : n + 1]  # of all who have fewer items
    top, following = longest[:n], longest[1 : n + 1]
    outweighs_all = (top >= TIMES_BEYOND * following) & (top**2 > links_after) & (top >= WIDE * n_items)
    has_everything = (top >= NEARLY_ALL * n_items) & (top >= TIMES_BEYOND * longest[n])
    return lengths >= float(top[(outweighs_all | has_everything) & (top >= LEAST_ITEMS)].min(initial=np.inf))
