"""Given one item of a later order of Online Retail, lists the order's other items."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.backtest import lead, ndcg_scores, sampled, time_at, together_requests
from benchmarks.proposed import Proposed, items_in, tune_proposal
from benchmarks.tables import markdown

CUT, END = 0.8, 0.9  # shares of the events
K = 10
Shelf = Callable[[str], list[str]]  # the items to show beside an item


def run(data: Path, work: Path, n_requests: int | None = None) -> str:
    lines = read_order_lines(data)
    cut = time_at(lines, CUT)
    requests = sampled(together_requests(lines, cut, time_at(lines, END)), n_requests)
    past = lines[lines.time < cut]
    orders = past.drop(columns="customer")
    customers = past.dropna().assign(user=past.customer).drop(columns="customer")
    studies = {
        name: tune_proposal(events, work / str(n), f"ndcg@{K}", "--predict", predict)
        for n, (name, events, predict) in enumerate(
            [
                ("`together`", orders, "together"),
                ("`window`, with orders as users", orders, "window"),
                ("`window`, with customers as users", customers, "window"),
            ]
        )
    }
    shelves: dict[str, Shelf] = {name: partial(_shelf_of_model, study) for name, study in studies.items()}
    shelves["Item-kNN alone"] = item_knn(orders)
    shown = [request.history[0][0] for request in requests]
    scores = {name: ndcg_scores(map(cache(shelf), shown), requests, K) for name, shelf in shelves.items()}
    ours = scores["`together`"]
    rows = [
        [
            name,
            f"{own.mean():.4f}",
            f"{studies[name].claimed:.4f}" if name in studies else "",
            "" if own is ours else lead(ours, own, requests),
        ]
        for name, own in scores.items()
    ]
    return markdown([f"{len(requests):,} requests", f"NDCG@{K}", "Claimed", "Lead of `together`"], rows)


def read_order_lines(data: Path) -> pd.DataFrame:
    """The rows that are no returns, with the order as the user. `customer` may be empty."""
    rows = pd.read_csv(data / "online-retail/online_retail.csv.gz", dtype=str)
    rows = rows[rows.Quantity.astype(int) > 0]
    seconds = (pd.to_datetime(rows.InvoiceDate) - pd.Timestamp(0)).dt.total_seconds().astype(int)
    columns = {"user": rows.InvoiceNo, "item": rows.StockCode, "time": seconds, "customer": rows.CustomerID}
    return pd.DataFrame(columns).sort_values("time", kind="stable", ignore_index=True)


def item_knn(orders: pd.DataFrame) -> Shelf:
    """Lists items by the cosine between their orders and the item's. An unknown item gets the bestsellers."""
    pairs = orders[["user", "item"]].drop_duplicates()
    columns, items = pd.factorize(pairs.item)
    matrix = csr_array((np.ones(len(pairs)), (pd.factorize(pairs.user)[0], columns)))
    together = (matrix.T @ matrix).toarray()
    n_orders = together.diagonal()

    def shelf(item: str) -> list[str]:
        scores = together[items.get_loc(item)] / np.sqrt(n_orders) if item in items else n_orders
        return [other for other in items[np.argsort(-scores, kind="stable")[: K + 1]] if other != item][:K]

    return shelf


def _shelf_of_model(study: Proposed, item: str) -> list[str]:
    return items_in(study.model.recommend(history=[item], exclude=[item], k=K))
