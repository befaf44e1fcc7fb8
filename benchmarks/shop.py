"""A simulated shop of any size: its log in several forms, its items, lists of candidates, and studies."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.large_log import write_large_log

ITEMS_IN_CATEGORY = 100
ROWS_IN_LIST = 20

EVENTS_STUDY = """
metric = "ndcg@10"

[events]
path = "events.parquet"
time = "time"

[items]
path = "items.csv"

[split]
kind = "forward"
window = "28d"

[factors.trending]
kind = "popularity"
half_life = "28d"

[factors.similar-users]
kind = "user-knn"
neighbors = 200

[factors.similar-items]
kind = "item-knn"
neighbors = 200

[factors.next-item]
kind = "transitions"
"""
CANDIDATES_STUDY = """
metric = "ndcg@10"

[candidates]
path = "shown.parquet"
user = "request"
label = "clicked"

[factors.ctr]
kind = "column"

[factors.relevance]
kind = "column"
"""
RULES = """
[rules]
at_most = { category = 3 }
at_least = { "price < 20 AND added > '2024-01-01'" = 1 }
"""


class Size(NamedTuple):
    """How much a shop has of each thing."""

    users: int
    items: int
    events: int
    files: int  # in each folder that holds the log
    lists: int  # of candidates

    def times(self, factor: int) -> "Size":
        return Size(*(factor * count for count in self))


def write_shop(folder: Path, size: Size) -> None:
    """Writes the tables, and the studies shop.toml and shown.toml, each also with rules as ruled-*.toml."""
    folder.mkdir()
    random = np.random.default_rng(0)
    numbers = np.arange(size.items)
    items = pd.DataFrame(
        {
            "item": _ids("i", numbers),
            "category": _ids("c", numbers // ITEMS_IN_CATEGORY),
            "price": random.lognormal(3.5, 0.6, size.items).round(2),
            "added": np.datetime64("2023-01-01") + random.integers(730, size=size.items),
        }
    )
    items.to_csv(folder / "items.csv", index=False)

    write_large_log(folder / "events.parquet", size.users, size.items, size.events, every_item=True)
    log = pd.read_parquet(folder / "events.parquet")
    events = pd.DataFrame(
        {"user": _ids("u", log.user), "item": _ids("i", log.item), "time": log.time.astype("M8[s]")}
    )
    events.to_parquet(folder / "events.parquet", index=False)
    events.to_csv(folder / "events.csv", index=False)
    for form in ("csv", "parquet", "jsonl"):
        (folder / form).mkdir()
    for n, rows in enumerate(np.array_split(np.arange(size.events), size.files)):
        part = events.iloc[rows]
        part.to_csv(folder / "csv" / f"{n:04}.csv", index=False)
        part.to_parquet(folder / "parquet" / f"{n:04}.parquet", index=False)
        part.to_json(folder / "jsonl" / f"{n:04}.jsonl", orient="records", lines=True, date_format="iso")

    requests = np.arange(size.lists).repeat(ROWS_IN_LIST)
    listed = np.concatenate([random.choice(size.items, ROWS_IN_LIST, False) for _ in range(size.lists)])
    ctr, relevance = random.random((2, len(requests)))
    clicked = random.random(len(requests)) < ctr * relevance / 2
    shown = items.iloc[listed].assign(request=_ids("r", requests), ctr=ctr, relevance=relevance)
    shown.assign(clicked=clicked).to_parquet(folder / "shown.parquet", index=False)

    for name, study in (("shop", EVENTS_STUDY), ("shown", CANDIDATES_STUDY)):
        (folder / f"{name}.toml").write_text(study)
        (folder / f"ruled-{name}.toml").write_text(study + RULES)


def _ids(prefix: str, numbers: Iterable[int]) -> list[str]:
    return [f"{prefix}{number}" for number in numbers]
