"""One request to a saved model of the reference's five factors, beside `implicit`'s and with rules."""

import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import tuner
from benchmarks import STUDIES
from benchmarks.tables import markdown
from factors.data import Training
from factors.events.training import whole_log
from tests.studies import Study

REQUESTS = 2000
TURN = 20  # requests in a row: each server has its own warm cache, and all meet the same load on the host
SIZES = [500, "all"]  # of user-kNN's neighbourhood
# An item's tags go from the widest category to the narrowest. The log has no dates, so "new" is a draw of 2%.
ATTRIBUTES = {
    "department": "split_part(tags, '|', 4)",
    "category": "split_part(tags, '|', -1)",
    "is_new": "hash(item) % 50 = 0",
}
RULES = {"at_most": {"category": 2}, "at_least": {"is_new": 1}}
WHERE = {"department": "29"}  # 16% of the items
START = """import sys, time
began = time.process_time()
import tuner
load = tuner.load
imported = time.process_time()
model = load(sys.argv[1])
loaded = time.process_time()
model.recommend(user=sys.argv[2])
print(imported - began, loaded - imported, time.process_time() - loaded)"""


def run(data: Path, work: Path) -> str:
    study = Study(STUDIES / "amazon-sports.toml", data=data / "amazon-sports", dir=work)
    train, random = whole_log(study.log), np.random.default_rng(0)
    users = sample_users(train)
    ids = [train.user_ids[user] for user in users]
    chosen = [random.choice(train.histories.items_of(user), 3, replace=False) for user in users]
    sessions = [[train.item_ids[item] for item in items] for items in chosen]

    calls: dict[str, Callable[[int], object]] = {}
    for size in SIZES:
        folder = work / f"model-{size}"
        study.fit(dict.fromkeys(study.file.factors, 1), {"user-knn": {"neighbors": size}}).save(folder)
        ask = tuner.load(folder).recommend
        calls[f"A known user, {size} neighbours"] = lambda n, ask=ask: ask(user=ids[n])
        calls[f"Three items, {size} neighbours"] = lambda n, ask=ask: ask(history=sessions[n])
    report = study.run()
    study.fit(report.adaptive).save(work / "adaptive")
    adaptive = tuner.load(work / "adaptive")
    calls["A known user, the study's adaptive blend"] = lambda n: adaptive.recommend(user=ids[n])
    requests = against_implicit(train, users, calls)

    start = subprocess.check_output([sys.executable, "-c", START, folder, ids[0]], text=True)
    steps = ["Importing, in a new process", "`tuner.load`", "The first request, which loads compiled code"]
    figures = [[step, f"{float(seconds):.2f} s"] for step, seconds in zip(steps, start.split(), strict=True)]
    figures.append(["The folder", f"{sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.0f} MB"])
    return "\n\n".join([requests, markdown(["Figure", "Measured"], figures), _with_rules(data, work, ids)])


def sample_users(train: Training) -> np.ndarray:
    return np.random.default_rng(0).choice(len(train.user_ids), REQUESTS)


def against_implicit(train: Training, users: np.ndarray, calls: dict[str, Callable[[int], object]]) -> str:
    """A table of the calls' times, in turns with `implicit`'s requests for the same users."""
    matrix = csr_matrix(train.matrix)
    rows = [matrix[user] for user in users]
    with threadpool_limits(1):
        als = AlternatingLeastSquares(factors=64, iterations=1, num_threads=1, random_state=0)
        als.fit(matrix, show_progress=False)
        calls = {"`implicit`, 64 dimensions": lambda n: als.recommend(users[n], rows[n], N=10)} | calls
        times = {name: np.percentile(found, [50, 99]) * 1e3 for name, found in _in_turns(calls).items()}
    return markdown(["Request", "Median", "99th percentile", "Median against `implicit`"], _rows(times))


def _with_rules(data: Path, work: Path, users: list[str]) -> str:
    """A known user's request with a cap and a quota, a filter, or both, against one with neither."""
    table = tomllib.loads((STUDIES / "amazon-sports.toml").read_text())
    table["items"]["derive"] = ATTRIBUTES
    weights, options = dict.fromkeys(table["factors"], 1), {"user-knn": {"neighbors": SIZES[0]}}
    plain, ruled = (
        Study(table | rules, data=data / "amazon-sports", dir=work).fit(weights, options)
        for rules in ({}, {"rules": RULES})
    )
    calls = {
        "No rules, no filter": lambda n: plain.recommend(users[n]),
        "A filter": lambda n: plain.recommend(users[n], where=WHERE),
        "Rules": lambda n: ruled.recommend(users[n]),
        "Rules and a filter": lambda n: ruled.recommend(users[n], where=WHERE),
    }
    with threadpool_limits(1):
        times = {name: np.percentile(found, [50, 99]) * 1e3 for name, found in _in_turns(calls).items()}
    return markdown(["Request", "Median", "99th percentile", "Median against the first"], _rows(times))


def _rows(times: dict[str, np.ndarray]) -> list[list[str]]:
    baseline = next(iter(times.values()))[0]
    return [
        [name, f"{p50:.2f} ms", f"{p99:.2f} ms", f"{p50 / baseline:.2f}×"]
        for name, (p50, p99) in times.items()
    ]


def _in_turns(calls: dict[str, Callable[[int], object]]) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call(0)
    for first in range(0, REQUESTS, TURN):
        for name, call in calls.items():
            for n in range(first, first + TURN):
                began = time.thread_time()  # not the time that other processes take from the core
                call(n)
                seconds[name].append(time.thread_time() - began)
    return seconds
