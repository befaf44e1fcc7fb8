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
        rows.append([name, *counts, str(len(usage.result["combinations"])), *usage.cells()])

    # Dense matrices for ten times the users don't fit in memory, but each user costs the baseline the same.
    baseline = variant_of(STUDIES / "amazon-sports.toml", sports, work)

    def time_trials(name: str, study: Study, times: int) -> None:
        timing, counting = time_search(study), times * counting_seconds(baseline)
        seconds = [f"{timing.trial * 1e3:.2f} ms", f"{counting * 1e3:,.0f} ms"]
        trials.append(
            [name, f"{timing.index_bytes / 1e9:.2f} GB", *seconds, f"{counting / timing.trial:.0f}×"]
        )

    time_trials("Reference", baseline, 1)
    for times in (3, 10):
        name, folder = f"Simulated, {times}× the reference", _simulate(sports, work / f"times-{times}", times)
        study = folder / "study.toml"
        study.write_text(reference.replace("tune_users = 4140", f"tune_users = {4140 * times}"))
        measure(name, study, folder)
        time_trials(name, variant_of(study, folder, work / "state", build=False), times)  # as `run` left it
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
    sizes = ["Study", "Events", "Tuning users", "Combinations"]
    tables = [
        markdown([*sizes, "Time", "Peak disk", "Peak private memory"], rows),
        markdown(["Study", "Index", "A trial", "Counting", "Ratio"], trials),
        markdown(["Factors", "Indexing", "A trial", "For each factor"], costs),
    ]
    return "\n\n".join(tables)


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
