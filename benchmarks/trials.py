"""What one trial costs on one core with the default budget, beside NumPy and stock Optuna."""

import csv
import gzip
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import STUDIES
from benchmarks.baselines import DenseScript, own_score
from benchmarks.commands import watch
from benchmarks.searches import time_search, variant_of
from benchmarks.tables import markdown
from benchmarks.without_avx512 import has_avx512, with_avx2
from factors.simulate import write_demo
from tuner.search.plan import TRIALS

ROUNDS = 4
HEADER = [
    "Workload",
    "Indexing",
    "A trial",
    "Counting",
    "Ratio",
    "argpartition",
    "Ratio",
    "Stock Optuna",
    "Ratio",
]


def run(data: Path, work: Path) -> str:
    demo, reference = write_demo(work / "demo"), (STUDIES / "amazon-sports.toml", data / "amazon-sports")
    rows = [_row("Reference", *reference, work, "map@1000")]
    if has_avx512():
        rows.append(with_avx2(_row, "Reference held to AVX2", *reference, work, "map@1000"))
    rows += [
        _row("Reference", *reference, work, "map@10"),
        _row("citeulike-a", STUDIES / "citeulike-a.toml", data / "citeulike-a", work, "map@100"),
        _row("Demo", demo, demo.parent, work, "map@1000", stock_trials=100),
    ]
    return "\n\n".join([markdown(HEADER, rows), _held_out_memory(data / "citeulike-a", work)])


def _row(name: str, path: Path, data: Path, work: Path, metric: str, stock_trials: int = 8) -> list[str]:
    study = variant_of(path, data, work, metric)
    script = DenseScript(study)
    score = own_score(study, script)
    scripts = [script.seconds(script.argpartition, score, 3)]
    scripts.append(script.stock_optuna_seconds(Path(tempfile.mkdtemp(dir=work), "stock.db"), stock_trials))
    counting, timings = [], []
    for _ in range(ROUNDS):  # in turns, so that a change in the host's speed meets both
        counting.append(script.seconds(script.counting, score))
        timings.append(time_search(variant_of(path, data, work, metric, trials=TRIALS)))
    theirs, ours = [min(counting), *scripts], min(timing.trial for timing in timings)
    cells = [cell for seconds in theirs for cell in (f"{seconds * 1e3:,.0f} ms", f"{seconds / ours:,.0f}×")]
    preparation = min(timing.preparation for timing in timings)
    return [f"{name}, {metric}", f"{preparation:.1f} s", f"{ours * 1e3:.2f} ms", *cells]


def _held_out_memory(data: Path, work: Path) -> str:
    one = work / "one-held-out"
    one.mkdir()
    (one / "train.csv.gz").symlink_to(data / "train.csv.gz")
    with gzip.open(data / "test.csv.gz", "rt") as source, gzip.open(one / "test.csv.gz", "wt") as target:
        header, *rows = csv.reader(source)
        np.random.default_rng(0).shuffle(rows)
        csv.writer(target).writerows([header, *dict(rows).items()])
    table = []
    for name, folder in (("About 29", data), ("1", one)):
        index_bytes = time_search(
            variant_of(STUDIES / "citeulike-a.toml", folder, work, "map@100")
        ).index_bytes
        usage = watch(
            work, "run", STUDIES / "citeulike-a.toml", "--data", folder, "--dir", one / name, "--workers", 1
        )
        table.append([name, f"{index_bytes / 1e6:,.0f} MB", f"{usage.private_bytes / 1e6:,.0f} MB"])
    return markdown(["Held-out items a user (citeulike-a)", "Index", "Peak private memory"], table)
