"""A shop's log, a week at a time. Each user prefers one of four groups of items."""

import numpy as np

from tests.studies import DAY, NEW_YEAR, write_events, write_study

WEEK = 7 * DAY
FACTORS = """
[factors.hot]
kind = "popularity"
half_life = "7d"

[factors.ucf]
kind = "user-knn"
neighbors = 30
"""


def week_of_events(week, *, users=250, taste=12, fashion=0, item_prefix="i", user_prefix="u"):
    """`taste` is how much more users like their own group, and `fashion` how much all like ten hits."""
    random, items, rows = np.random.default_rng(week), np.arange(60), []
    for user in range(users):
        liking = np.where(items % 4 == user % 4, taste, 1) + fashion * (items < 10)
        for item in random.choice(items, 2, p=liking / liking.sum()):
            time = NEW_YEAR + week * WEEK + random.integers(WEEK)
            rows.append((f"{user_prefix}{user}", f"{item_prefix}{item}", time))
    return rows


def write_weeks(folder, weeks, *, factors=FACTORS, split="", more=""):
    """Writes the study, with a list of rows for each week."""
    folder.mkdir(parents=True, exist_ok=True)
    write_events(folder / "events.csv", [row for rows in weeks for row in rows])
    more = f'[split]\nwindow = "7d"\nexclude_seen = false\n{split}\n{more}'
    return write_study(
        folder, factors=factors, trials=20, metric="ndcg@10", search="adaptive = false", more=more
    )
