"""Writes the files of an invented shop, on which the tutorial and the guides run.

Usage: python make_shop.py

The files go into the current folder. Their scores say nothing about the accuracy on real data.

    events.csv   One row for each item of each order: user, item, time and order_id.
    items.csv    Each item's category and price.
    shown.csv    Lists of candidates with three scores, and which candidate was clicked.
    new.csv      Later lists, without clicks.
"""

import csv
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

N_USERS, N_ITEMS, N_DAYS = 1000, 200, 120
CATEGORIES = ["lamps", "desks", "chairs", "rugs", "shelves"]
START = datetime(2024, 1, 1)

random = np.random.default_rng(0)
categories = np.arange(N_ITEMS) % len(CATEGORIES)
prices = random.lognormal(3.5, 0.6, N_ITEMS).round(2)


def events() -> Iterator[tuple]:
    """Each user prefers a category, items come into fashion and go, and each item has an accessory."""
    best_days = random.uniform(0, N_DAYS, N_ITEMS)
    for user in range(N_USERS):
        taste = np.where(categories == user % len(CATEGORIES), 6.0, 1.0)
        for order, day in enumerate(np.sort(random.uniform(0, N_DAYS, random.integers(2, 10)))):
            liking = taste / (1 + ((day - best_days) / 25) ** 2)
            basket = list(random.choice(N_ITEMS, random.integers(1, 3), False, liking / liking.sum()))
            accessory = (basket[0] + 7) % N_ITEMS
            if random.random() < 0.4 and taste[accessory] > 0 and accessory not in basket:
                basket.append(accessory)
            taste[basket] = 0  # Nobody buys an item twice.
            for position, item in enumerate(basket):
                time = START + timedelta(seconds=int(day * 86_400) + 60 * position)
                yield f"u{user}", f"i{item}", time, f"o{user}-{order}"


def candidates(requests: range) -> Iterator[tuple]:
    """Each list has ten items. The click favours a high predicted click rate, relevance and a low price."""
    for request in requests:
        items = random.choice(N_ITEMS, 10, replace=False)
        ctr, relevance = random.uniform(0.01, 0.1, 10).round(4), random.uniform(0.1, 1, 10).round(3)
        appeal = ctr**2 * relevance / prices[items]
        clicked = random.choice(items, p=appeal / appeal.sum())
        time = START + timedelta(hours=request)
        for item, *scores in zip(items, ctr, relevance, prices[items], strict=True):
            yield f"r{request}", f"i{item}", time, *scores, int(item == clicked)


def write(name: str, header: str, rows: Iterable[tuple]) -> None:
    with Path(name).open("x", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


items = [(f"i{item}", CATEGORIES[categories[item]], prices[item]) for item in range(N_ITEMS)]
write("events.csv", "user,item,time,order_id", events())
write("items.csv", "item,category,price", items)
write("shown.csv", "request,item,time,ctr,relevance,price,clicked", candidates(range(1000)))
write("new.csv", "request,item,time,ctr,relevance,price", (row[:-1] for row in candidates(range(1000, 1010))))
