"""A simulated log of 20 million events, with skewed popularity, tastes and fashions."""

from pathlib import Path

import duckdb
import numpy as np

USERS, ITEMS, EVENTS = 1_000_000, 100_000, 20_000_000
TASTES, MONTHS = 500, 12
MONTH = 30 * 86_400
FIRST_SECOND = 1_700_000_000


def write_large_log(path: Path) -> None:
    """Popularity is Zipf's and drifts by the month. Two events in three follow one of a user's two tastes."""
    random = np.random.default_rng(0)
    keenness = random.lognormal(sigma=1.0, size=USERS)
    user = np.repeat(np.arange(USERS), 1 + random.multinomial(EVENTS - USERS, keenness / keenness.sum()))
    second = random.integers(MONTHS * MONTH, size=EVENTS)
    taste = random.integers(TASTES, size=(USERS, 2))[user, random.integers(2, size=EVENTS)]
    follows_taste = random.random(EVENTS) < 2 / 3

    # The items of a taste are one stretch of the catalogue.
    appeal = random.permutation((np.arange(ITEMS) + 20.0) ** -1.0)
    edges, item = np.linspace(0, ITEMS, TASTES + 1, dtype=int), np.empty(EVENTS, int)
    for month in range(MONTHS):
        appeal *= random.lognormal(sigma=0.2, size=ITEMS)
        mass, rows = np.append(0, np.cumsum(appeal)), np.flatnonzero(second // MONTH == month)
        low = np.where(follows_taste[rows], mass[edges[taste[rows]]], 0)
        high = np.where(follows_taste[rows], mass[edges[taste[rows] + 1]], mass[-1])
        item[rows] = np.searchsorted(mass, random.uniform(low, high), side="right") - 1
    events = {"user": user, "item": item, "time": FIRST_SECOND + second}
    with duckdb.connect() as connection:
        connection.register("events", events)
        connection.sql("FROM events ORDER BY time, user, item").write_parquet(str(path))
