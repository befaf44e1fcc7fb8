"""Simulated visitors, who choose names by fashion, taste and country, and lean to a gender and a length."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from factors.simulate.names import Names

Numbers = NDArray[np.int64]

ACTIVITIES = {
    "ENTER_SEARCH": 0.5,
    "LINK_SEARCH": 0.25,
    "LINK_CATEGORY_SEARCH": 0.02,
    "NAME_DETAILS": 0.18,
    "ADD_FAVORITE": 0.05,
}
CATEGORIES = ("Old Tales", "Short Forms", "Rivers", "Saints", "Northern")
COUNTRIES = ("DE", "AT", "CH", "US", "FR", "GB", "NL", "IT")
COUNTRY_SHARES = (0.4, 0.15, 0.12, 0.1, 0.08, 0.07, 0.05, 0.03)
TASTES = 30
CONSIDERED = 5  # names that a user looks at before settling for one that doesn't suit them
FIRST_SECOND = 1_331_000_000  # March 2012
YEAR = 365 * 86_400


@dataclass(frozen=True)
class Activity:
    """The log's columns, in time order, and each user's country."""

    user: Numbers
    activity: NDArray[np.str_]
    name: NDArray[np.str_]
    time: Numbers
    country_of: Numbers


def simulate_activity(names: Names, users: int, rows: int, random: np.random.Generator) -> Activity:
    keenness = random.lognormal(sigma=1.2, size=users)
    user = np.repeat(np.arange(users), 1 + random.multinomial(rows - users, keenness / keenness.sum()))
    country_of = random.choice(len(COUNTRIES), users, p=COUNTRY_SHARES)
    activity = random.choice(list(ACTIVITIES), rows, p=list(ACTIVITIES.values()))
    chosen = _choose(names, _consider(names, user, country_of, random), user, random)

    # Most visits begin with a link on the front page, and so most users share a name.
    first = np.diff(user, prepend=-1) > 0
    count = len(names.spelling)
    front_page = first & (random.random(rows) < 0.85)
    activity[front_page] = "LINK_SEARCH"
    chosen[front_page] = np.minimum(random.geometric(0.85, front_page.sum()), count) - 1
    # Details and favourites are mostly about the name that the user has just seen.
    again = np.isin(activity, ["NAME_DETAILS", "ADD_FAVORITE"]) & ~first & (random.random(rows) < 0.6)
    chosen = chosen[np.maximum.accumulate(np.where(again, 0, np.arange(rows)))]
    # Rare names would go undrawn, and leave the log narrower than was asked for.
    about_names = np.argsort((activity == "LINK_CATEGORY_SEARCH") + random.random(rows))
    chosen[about_names[:count]] = np.arange(count)

    typed_in_lower_case = (activity == "ENTER_SEARCH") & (random.random(rows) < 0.6)
    name = np.where(typed_in_lower_case, np.strings.lower(names.spelling)[chosen], names.spelling[chosen])
    name = np.where(activity == "LINK_CATEGORY_SEARCH", random.choice(CATEGORIES, rows), name)

    clock = np.cumsum(random.integers(5, 300, rows))
    time = FIRST_SECOND + random.integers(YEAR, size=users)[user] + clock - clock[np.searchsorted(user, user)]
    order = np.argsort(time, kind="stable")
    return Activity(user[order], activity[order], name[order], time[order], country_of)


def _consider(names: Names, user: Numbers, country_of: Numbers, random: np.random.Generator) -> Numbers:
    """Draws the names that are looked at before each event, with shape (rows, CONSIDERED).

    They are drawn by popularity from all names, from the user's taste or from their country's.
    """
    count = len(names.spelling)
    popularity = (np.arange(count) + 2.0) ** -1.1
    style, home = random.integers(TASTES, size=count), random.integers(len(COUNTRIES), size=count)
    pools = [np.ones(count, bool), *(style == n for n in range(TASTES))]
    pools += [home == n for n in range(len(COUNTRIES))]
    taste_of = random.integers(TASTES, size=len(country_of))
    mood = random.choice(3, len(user), p=[0.5, 0.25, 0.25])
    pool_of = np.choose(mood, [0, 1 + taste_of[user], 1 + TASTES + country_of[user]])

    considered = np.empty((len(user), CONSIDERED), np.int64)
    for pool, members in enumerate(pools):
        weights = popularity * (members + 0.001)  # a tiny log may leave a pool without members
        rows = np.flatnonzero(pool_of == pool)
        considered[rows] = random.choice(count, (len(rows), CONSIDERED), p=weights / weights.sum())
    return considered


def _choose(names: Names, considered: Numbers, user: Numbers, random: np.random.Generator) -> Numbers:
    """Picks, for each event, the first considered name that best suits the user's leanings.

    A leaning of -1 matches no name, and so stands for none.
    """
    users = user[-1] + 1
    wished_gender = random.choice([0, 1, -1], users, p=[0.35, 0.35, 0.3])[user, None]
    wished_short = random.choice([1, 0, -1], users, p=[0.25, 0.25, 0.5])[user, None]
    short = np.strings.str_len(names.spelling) <= 5
    suits = 2 * (names.gender[considered] == wished_gender) + (short[considered] == wished_short)
    return np.asarray(considered[np.arange(len(user)), suits.argmax(axis=1)])
