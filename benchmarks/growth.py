"""How time, disk and memory grow with the log and with the number of factors."""

import shutil
from pathlib import Path

import duckdb
import numpy as np

from benchmarks import STUDIES
from benchmarks.baselines import counting_seconds
from benchmarks.commands import watch
from benchmarks.searches import time_search, variant_of
from benchmarks.tables import markdown
from tests.studies import Study

MORE_FACTORS = """
[factors.x1]
kind = "user-knn"
neighbors = 100
[factors.x2]
kind = "item-knn"
similarity = "jaccard"
[factors.x3]
kind = "item-knn"
similarity = "loglikelihood"
decay = 0.3
[factors.x4]
kind = "transitions"
window = 1
[factors.x5]
kind = "user-knn"
similarity = "loglikelihood"
neighbors = 300
[factors.x6]
kind = "affinity"
attribute = "tags"
[factors.x7]
kind = "item-knn"
neighbors = 50
shrink = 20
"""


def run(data: Path, work: Path) -> str:
    reference, sports = (STUDIES / "amazon-sports.toml").read_text(), data / "amazon-sports"
    rows, trials = [], []

    def measure(name: str, study: Path, folder: Path) -> None:
        shutil.rmtree(work / "state", ignore_errors=True)
        usage = watch(work, "run", study, "--data", folder, "--dir", work / "state", "--workers", 2)
        counts = [f"{usage.result['data'][key]:,}" for key in ("rows", "tune_users")]
        scores = _scores_above_zero(Study(study, data=folder, dir=work / "state"))
        combinations = len(usage.result["combinations"])
        rows.append([name, *counts, f"{scores / 1e6:,.0f} M", str(combinations), *usage.cells()])

    # Dense matrices for ten times the users don't fit in memory, but each user costs the baseline the same.
    baseline = variant_of(STUDIES / "amazon-sports.toml", sports, work)
    for times in (1, 3, 10):
        folder = _simulate(sports, work / f"times-{times}", times)
        study = folder / "study.toml"
        study.write_text(reference.replace("tune_users = 4140", f"tune_users = {4140 * times}"))
        measure(f"Simulated, {times}× the reference", study, folder)
        timing, counting = (
            time_search(variant_of(study, folder, work / "state")),
            times * counting_seconds(baseline),
        )
        cells = [
            f"{timing.trial * 1e3:.2f} ms",
            f"{counting * 1e3:,.0f} ms",
            f"{counting / timing.trial:.0f}×",
        ]
        trials.append([f"{times}×", f"{timing.preparation:.1f} s", *cells])
    measure("amazon-home", STUDIES / "amazon-home.toml", data / "amazon-home")
    twelve = work / "twelve.toml"
    twelve.write_text(reference + MORE_FACTORS)
    measure("Reference with twelve factors", twelve, sports)

    costs = []
    for count in (3, 6, 9, 12):
        study = variant_of(twelve, sports, work)
        timing = time_search(study, tuple(study.factors)[:count])
        costs.append(
            [
                str(count),
                f"{timing.preparation:.1f} s",
                f"{timing.trial * 1e3:.2f} ms",
                f"{timing.trial * 1e3 / count:.2f} ms",
            ]
        )
    sizes = ["Study", "Events", "Tuning users", "Scores above 0", "Combinations"]
    tables = [
        markdown([*sizes, "Time", "Peak disk", "Peak private memory"], rows),
        markdown(["Simulated log", "Preparation", "A trial", "Counting", "Ratio"], trials),
        markdown(["Factors", "Preparation", "A trial", "For each factor"], costs),
    ]
    return "\n\n".join(tables)


def _scores_above_zero(study: Study) -> int:
    """The size of the job, however it is stored. A row that many users share counts once a shard."""
    store = study.store
    return sum(
        np.count_nonzero(rows.values > 0)
        for factor in study.factors.values()
        for shard in store.shards("tune")
        for rows in store.rows(factor, "tune", shard)
    )


def _simulate(real: Path, folder: Path, times: int) -> Path:
    """Copies of each real user, with half of their items redrawn by real popularity. The catalogue stays."""
    folder.mkdir()
    shutil.copyfile(real / "items.csv.gz", folder / "items.csv.gz")
    log = duckdb.read_csv(str(real / "events.csv.gz")).fetchnumpy()
    events = {name: np.tile(column, times) for name, column in log.items()}
    events["user"] += np.repeat(np.arange(times), len(log["user"])) * (log["user"].max() + 1)
    random = np.random.default_rng(0)
    redrawn = random.random(len(events["item"])) < 0.5
    events["item"][redrawn] = random.choice(log["item"], redrawn.sum())
    duckdb.sql("FROM events").write_csv(str(folder / "events.csv.gz"), compression="gzip")
    return folder
