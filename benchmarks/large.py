"""A log of 20 million events from `init` to the report, and replayed on a cluster."""

import subprocess
from pathlib import Path

from benchmarks.commands import watch, watch_module
from benchmarks.large_log import write_large_log
from benchmarks.tables import markdown
from benchmarks.task_times import FILE_VARIABLE, read_tasks, replay, serial_seconds
from tests.studies import TUNER

WORKERS = (2, 10, 30, 100)


def run(_data: Path, work: Path) -> str:
    write_large_log(log := work / "events.parquet")
    study, state, times = work / "study.toml", work / "state", work / "tasks.jsonl"
    subprocess.run([*TUNER, "init", log, "-o", study], check=True, capture_output=True)
    watch(work, "demo", work / "warming")

    arguments = ("run", study, "--dir", state, "--workers", 2, "--json")
    proposed = watch_module(work, "benchmarks.task_times", *arguments, **{FILE_VARIABLE: str(times)})
    row = ["The study that `init` proposes", *proposed.cells()]
    again = watch(work, "status", study, "--dir", state)

    tasks = read_tasks(times)
    serial, curve = serial_seconds(tasks, proposed.seconds), []
    for count in WORKERS:
        steps = replay(tasks, count)
        search = steps["search_combination"]
        seconds = serial, search, sum(steps.values()) - search, serial + sum(steps.values())
        curve.append([str(count), *(f"{part:.0f} s" for part in seconds)])
    return "\n\n".join(
        [
            markdown(["Study", "Time", "Peak disk", "Peak private memory"], [row]),
            f"`tuner status` afterwards: {again.seconds:.1f} s",
            markdown(
                ["Workers", "The command alone", "Searching", "Building, indexing and testing", "In all"],
                curve,
            ),
        ]
    )
