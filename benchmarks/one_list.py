"""One list a user from `init`'s study, beside irspack's tuned models and our own `ease` and `als` alone."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from scipy.sparse import csr_matrix

import tuner
from benchmarks.backtest import Request, lead, ndcg_scores, read_events, time_at, window_requests
from benchmarks.proposed import items_in, run_tuner, tune_proposal, with_metric
from benchmarks.tables import markdown

LOGS = ["movietweetings", "globo", "ifdb", "foursquare", "steam", "amazon-music", "online-retail"]
VALIDATION, CUT, END = 0.7, 0.8, 0.9  # shares of the events
K, PUBLISHED_K = 10, 20
PEER_MODELS = ["TopPop", "CosineKNN", "AsymmetricCosineKNN", "RP3beta", "IALS"]
PEER_TRIALS, PEER_SECONDS = 20, 30  # for each model

Lists = list[list[str]]  # one for each request


def run(data: Path, work: Path) -> str:
    header = [f"NDCG@{K}", "Users", "`init`'s study", "irspack", "`ease` alone", "`als` alone"]
    dated = markdown(header, [_dated_row(name, data, work / name) for name in LOGS])
    header = ["Users", f"Recall@{PUBLISHED_K}", f"NDCG@{PUBLISHED_K}", "From `init` to the lists"]
    return f"{dated}\n\n{markdown(header, [gowalla_row(data / 'gowalla', work)])}"


def _dated_row(name: str, data: Path, folder: Path) -> list[str]:
    events = read_events(data, name)
    cut = time_at(events, CUT)
    study = tune_proposal(events[events.time < cut], folder, f"ndcg@{K}", "--predict", "window")
    requests = window_requests(events, cut, time_at(events, END), repeats=study.lists_repeats)
    ours = ndcg_scores((items_in(study.model.recommend(r.user, k=K)) for r in requests), requests, K)
    row = [name, f"{len(requests):,}", f"{ours.mean():.4f}"]
    for lists in peers_lists(events, requests, folder, repeats=study.lists_repeats):
        theirs = ndcg_scores(lists, requests, K)
        row.append(f"{theirs.mean():.4f} ({lead(ours, theirs, requests)})")
    return row


def peers_lists(
    events: pd.DataFrame, requests: Sequence[Request], folder: Path, *, repeats: bool
) -> list[Lists]:
    """The lists of irspack, `ease` and `als`, fitted on the events before the cut."""
    known, found = events[events.time < time_at(events, CUT)], [_irspack_lists(events, requests, repeats)]
    for kind in ("ease", "als"):
        study = {
            "events": {"data": known},
            "split": {"exclude_seen": not repeats},
            "factors": {kind: {"kind": kind}},
        }
        model = tuner.Study(study, dir=folder).fit({kind: 1})
        found.append([items_in(model.recommend(request.user, k=K)) for request in requests])
    return found


def _irspack_lists(events: pd.DataFrame, requests: Sequence[Request], repeats: bool) -> Lists:
    """Tunes each model over irspack's own ranges on the tenth before the cut, and refits the best."""
    import irspack

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    known = events[events.time < time_at(events, CUT)]
    is_earlier = known.time < time_at(events, VALIDATION)
    validated = known[~is_earlier & known.user.isin(known.user[is_earlier])]
    # The validated users come first, so that the evaluator scores no others.
    users, items = pd.Index(pd.concat([validated, known]).user.unique()), pd.Index(known.item.unique())

    def matrix(rows: pd.DataFrame) -> csr_matrix:
        places = users.get_indexer(rows.user), items.get_indexer(rows.item)
        return csr_matrix((np.ones(len(rows)), places), (len(users), len(items))).sign()

    train, n_validated = matrix(known[is_earlier]), validated.user.nunique()
    later, seen = matrix(validated)[:n_validated], train[:n_validated]
    answers, masked = (later, csr_matrix(seen.shape)) if repeats else (later - later.multiply(seen), seen)
    evaluator = irspack.Evaluator(answers, cutoff=K, masked_interactions=masked, n_threads=1)
    tuned = []
    for name in PEER_MODELS:
        model = getattr(irspack, f"{name}Recommender")
        options, trials = model.tune(
            train, evaluator, n_trials=PEER_TRIALS, timeout=PEER_SECONDS, tuning_random_seed=0
        )
        tuned.append((trials.value.min(), model, options))  # irspack minimises the negated score.
    _, model, options = min(tuned, key=lambda entry: entry[0])
    fitted, rows = model(matrix(known), **options).learn(), users.get_indexer([r.user for r in requests])
    scores = fitted.get_score(rows) if repeats else fitted.get_score_remove_seen(rows)
    return [items[np.argsort(-row, kind="stable")[:K]].tolist() for row in scores]


def gowalla_row(data: Path, folder: Path) -> list[str]:
    """LightGCN's split. The product sees only the training file, and runs with its default workers."""
    study, weights, lists = folder / "gowalla.toml", folder / "gowalla.json", folder / "gowalla.parquet"
    start = time.perf_counter()
    run_tuner("init", data / "train.csv.gz", "-o", study)
    study.write_text(
        with_metric(study.read_text(encoding="utf-8"), f"recall@{PUBLISHED_K}"), encoding="utf-8"
    )
    run_tuner("run", study)
    run_tuner("export", study, "-o", weights)
    run_tuner("recommend", study, "--weights", weights, "-k", PUBLISHED_K, "-o", lists)
    seconds = time.perf_counter() - start

    listed = pd.read_parquet(lists).sort_values("rank").groupby("user").item.agg(list)
    answers = pd.read_csv(data / "test.csv.gz", dtype=str).groupby("user").item.agg(frozenset)
    requests = [Request(str(user), [], items) for user, items in answers.items()]
    own = [listed[request.user] for request in requests]
    recall = np.mean(
        [len(r.answers & set(one)) / len(r.answers) for r, one in zip(requests, own, strict=True)]
    )
    ndcg = ndcg_scores(own, requests, PUBLISHED_K).mean()
    return [f"{len(requests):,}", f"{recall:.4f}", f"{ndcg:.4f}", f"{seconds:.0f} s"]
