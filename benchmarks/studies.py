"""Whole studies from no store to the report, through the command."""

import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from benchmarks import STUDIES
from benchmarks.baselines import counting_seconds
from benchmarks.commands import Usage, watch
from benchmarks.searches import variant_of
from benchmarks.tables import markdown
from factors.simulate import write_nameling
from tests.servers import Postgres
from tuner.spec.space import Axis, Space
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.ledger import Ledger
from tuner.trials.records import Trial
from tuner.trials.schema import create_schema

ROUNDS = 4


def run(data: Path, work: Path) -> str:
    server = Postgres()  # if it is missing, say so before all the measuring
    sports = (STUDIES / "amazon-sports.toml", "--data", data / "amazon-sports")
    counting = counting_seconds(variant_of(sports[0], sports[2], work))
    write_nameling(work / "nameling", users=60_000, names=17_000, rows=516_000, seed=0)
    usages: dict[str, Usage] = {}

    def study(name: str, *arguments: object, **environment: str) -> Usage:
        """Under a name that was used before, the table shows the fastest run."""
        shutil.rmtree(work / "state", ignore_errors=True)
        usage = watch(work, *arguments, "--dir", work / "state", **environment)
        usages[name] = min(usage, usages.get(name, usage), key=lambda run: run.seconds)
        return usage

    study("Demo, compiling everything first", "demo", work / "demo", NUMBA_CACHE_DIR=str(work / "compiled"))
    watch(work, "demo", work / "warming")
    study("Demo", "demo", work / "demo")
    # The ways take turns and their totals are compared, so that a change in the host's speed meets them all.
    with server:
        urls = [server.url(server.new_database()) for _ in range(ROUNDS)]
        rounds = [
            [
                study("Reference, two workers, PostgreSQL", "run", *sports, "--workers", 2, "--storage", url),
                study("Reference, two workers", "run", *sports, "--workers", 2),
                study("Reference, one worker", "run", *sports, "--workers", 1),
            ]
            for url in urls
        ]
        rates = [_write_rate(url) for url in (f"sqlite:///{work}/rate.db", server.url())]
    again = watch(work, "report", *sports, "--dir", work / "state")
    postgres, two, one = (fmean(usage.seconds for usage in way) for way in zip(*rounds, strict=True))
    speed_ups = ", ".join(f"{alone.seconds / pair.seconds:.2f}" for *_, pair, alone in rounds)
    added = max(pair.private_bytes - alone.private_bytes for *_, pair, alone in rounds)
    # The demo's study is the paper's with genders from a column: gender.c doesn't know invented names.
    paper = work / "nameling" / "study.toml"
    paper.write_text(
        (work / "demo" / "demo.toml").read_text().replace("[split]", "[split]\ntest_users = 4140")
    )
    nameling = study("Simulated Nameling at full size", "run", paper)
    beauty = study(
        "amazon-beauty", "run", STUDIES / "amazon-beauty.toml", "--data", data / "amazon-beauty"
    ).result
    gain = beauty["gain"]
    helping = min(_seconds([sys.executable, "-m", "tuner", "--help"]) for _ in range(3))

    rows = [[name, f"{usage.result['trials']:,}", *usage.cells()] for name, usage in usages.items()]
    figures = {
        "Reference, in counting evaluations": f"{two / counting:,.0f} (of {counting * 1e3:.0f} ms)",
        "Two workers against one": f"{one / two:.2f}× as fast (rounds: {speed_ups})",
        "Private memory that the second worker adds": f"{added / 1e6:,.0f} MB",
        "PostgreSQL against SQLite": f"{postgres / two - 1:+.0%} time",
        "Simulated Nameling against the reference": f"{nameling.seconds / two:.2f}× the time",
        "Reporting the finished reference study again": f"{again.seconds:.1f} s",
        "`tuner --help`": f"{helping:.2f} s",
        "Trials written a second by one writer": f"{rates[0]:,.0f} (SQLite), {rates[1]:,.0f} (PostgreSQL)",
        "Gain on amazon-beauty, NDCG@10": f"{gain['mean'] / beauty['baseline']['test']:+.1%}: "
        f"{gain['mean']:+.4f} ({gain['low']:+.4f} to {gain['high']:+.4f})",
    }
    tables = [markdown(["Study", "Trials", "Time", "Peak disk", "Peak private memory"], rows)]
    return "\n\n".join(
        [*tables, markdown(["Figure", "Measured"], [list(entry) for entry in figures.items()])]
    )


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - began


def _write_rate(url: str, count: int = 20_000, batch: int = 500) -> float:
    """Five weights and a size a trial, as in the reference study."""
    ledger = Ledger(Database(Address.parse(url)))
    create_schema(ledger.database)
    space = Space(tuple("abcde"), (Axis("a", "neighbors", (20, 50, "all")),))
    study_id = ledger.open("rate", "map@1000", "", dict.fromkeys(space.factors, "")).study_id
    run, now = ledger.next_run(study_id, count, ()), datetime.now(UTC)
    trials = [Trial(0, index, space.even(), 0.5, now, now) for index in range(count)]
    began = time.perf_counter()
    for start in range(0, count, batch):
        ledger.append(study_id, run, space, trials[start : start + batch])
    return count / (time.perf_counter() - began)
