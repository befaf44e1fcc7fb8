"""The next click of Diginetica's sessions, on the split that SR-GNN and its successors published on."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.backtest import Request, reciprocal_rank, sampled
from benchmarks.proposed import items_in, tune_proposal
from benchmarks.tables import markdown

K = 20


def run(data: Path, work: Path, n_requests: int | None = None) -> str:
    train, histories, answers = (
        pd.read_csv(data / "diginetica" / f"{name}.csv.gz", dtype=str)
        for name in ("train", "test-histories", "test")
    )
    study = tune_proposal(train, work / "diginetica", f"mrr@{K}", "--predict", "next")
    # The longer histories hold the answers to the shorter ones, so each is asked alone and none is fitted on.
    clicks = histories.groupby("user").item.agg(list)
    requests = [
        Request(session, [(item, step) for step, item in enumerate(clicks[session])], frozenset([answer]))
        for session, answer in zip(answers.user, answers.item, strict=True)
    ]
    requests, found = sampled(requests, n_requests), []
    for request in requests:
        listed = items_in(study.model.recommend(history=[item for item, _ in request.history], k=K))
        found.append(reciprocal_rank(listed, request.answers, K))
    scores = [np.count_nonzero(found) / len(found), np.mean(found), study.claimed]
    row = [f"{len(requests):,}", *(f"{score:.4f}" for score in scores), f"{study.cpu_seconds:.0f} s"]
    return markdown(["Requests", f"hit@{K}", f"MRR@{K}", f"Claimed MRR@{K}", "CPU"], [row])
