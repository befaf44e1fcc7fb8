"""A log of 20 million events from `init` to the report, and replayed on a cluster."""

import subprocess
from pathlib import Path

from benchmarks.commands import watch, watch_module
from benchmarks.large_log import write_large_log
from benchmarks.tables import markdown
from benchmarks.task_times import FOLDER_VARIABLE, Trace
from tests.studies import TUNER

WORKERS = (2, 10, 30, 100)


def run(_data: Path, work: Path) -> str:
    write_large_log(log := work / "events.parquet")
    study, state = work / "study.toml", work / "state"
    subprocess.run([*TUNER, "init", log, "-o", study], check=True, capture_output=True)
    watch(work, "demo", work / "warming")

    arguments = ("run", study, "--dir", state, "--workers", 2, "--json")
    proposed = watch_module(work, "benchmarks.task_times", *arguments, **{FOLDER_VARIABLE: str(work)})
    row = ["The study that `init` proposes", *proposed.cells()]
    again = watch(work, "status", study, "--dir", state)

    trace = Trace.read(work)
    seconds = {count: trace.replay(count) for count in WORKERS}
    curve = [[str(count), f"{own:.0f} s", f"{seconds[2] / own:.1f}"] for count, own in seconds.items()]
    return "\n\n".join(
        [
            markdown(["Study", "Time", "Peak disk", "Peak private memory"], [row]),
            f"`tuner status` afterwards: {again.seconds:.1f} s",
            f"The command itself works for {trace.own_seconds:.0f} s, and its {len(trace.tasks):,} tasks for "
            f"{sum(task.seconds for task in trace.tasks.values()):.0f} s.",
            markdown(["Workers", "Replayed time", "Times as fast as two"], curve),
        ]
    )
