"""Simulated logs, by default of 20 million events, with skewed popularity, tastes and fashions."""

from pathlib import Path

import duckdb
import numpy as np

USERS, ITEMS, EVENTS = 1_000_000, 100_000, 20_000_000
TASTES, MONTHS = 500, 12
MONTH = 30 * 86_400
FIRST_SECOND = 1_700_000_000


def write_large_log(
    path: Path, n_users: int = USERS, n_items: int = ITEMS, n_events: int = EVENTS, every_item: bool = False
) -> None:
    """Popularity is Zipf's and drifts by the month. Two events in three follow one of a user's two tastes.

    With `every_item`, each item takes the place of the item in one event, so that all are in the log.
    """
    random = np.random.default_rng(0)
    keenness = random.lognormal(sigma=1.0, size=n_users)
    user = np.repeat(
        np.arange(n_users), 1 + random.multinomial(n_events - n_users, keenness / keenness.sum())
    )
    second = random.integers(MONTHS * MONTH, size=n_events)
    taste = random.integers(TASTES, size=(n_users, 2))[user, random.integers(2, size=n_events)]
    follows_taste = random.random(n_events) < 2 / 3

    # The items of a taste are one stretch of the catalogue.
    appeal = random.permutation((np.arange(n_items) + 20.0) ** -1.0)
    edges, item = np.linspace(0, n_items, TASTES + 1, dtype=int), np.empty(n_events, int)
    for month in range(MONTHS):
        appeal *= random.lognormal(sigma=0.2, size=n_items)
        mass, rows = np.append(0, np.cumsum(appeal)), np.flatnonzero(second // MONTH == month)
        low = np.where(follows_taste[rows], mass[edges[taste[rows]]], 0)
        high = np.where(follows_taste[rows], mass[edges[taste[rows] + 1]], mass[-1])
        item[rows] = np.searchsorted(mass, random.uniform(low, high), side="right") - 1
    if every_item:
        item[random.choice(n_events, n_items, replace=False)] = np.arange(n_items)
    events = {"user": user, "item": item, "time": FIRST_SECOND + second}
    with duckdb.connect() as connection:
        connection.register("events", events)
        connection.sql("FROM events ORDER BY time, user, item").write_parquet(str(path))
