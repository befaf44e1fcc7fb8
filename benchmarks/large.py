"""A log of 20 million events from `init` to the report, beside release 0.1.0, and replayed on a cluster."""

import shutil
import subprocess
from pathlib import Path

from benchmarks import STUDIES_0_1
from benchmarks.commands import released, watch, watch_module
from benchmarks.large_log import write_large_log
from benchmarks.tables import markdown
from benchmarks.task_times import FILE_VARIABLE, read_tasks, replay, serial_seconds
from tests.studies import TUNER

WORKERS = (2, 10, 30, 100)


def run(_data: Path, work: Path) -> str:
    write_large_log(log := work / "events.parquet")
    old, new, state, times = work / "old.toml", work / "new.toml", work / "state", work / "tasks.jsonl"
    old.write_text(
        f'[events]\npath = "{log.name}"\ntime = "time"\n' + (STUDIES_0_1 / "init.toml").read_text()
    )
    subprocess.run([*TUNER, "init", log, "-o", new], check=True, capture_output=True)
    watch(work, "demo", work / "warming")

    usages = {}
    for name, study, module, environment in (
        ("The study that `init` proposes", new, "benchmarks.task_times", {FILE_VARIABLE: str(times)}),
        ("The study that 0.1.0's `init` writes", old, "tuner", {}),
        ("The same, run by 0.1.0", old, "tuner", released(work)),
    ):
        usages[name] = watch_module(
            work, module, "run", study, "--dir", state, "--workers", 2, "--json", **environment
        )
        print(name, *usages[name].cells(), flush=True)
        if study == new:
            again = watch(work, "status", study, "--dir", state)
        shutil.rmtree(state)
    proposed, _, before = usages.values()
    rows = [
        [name, *usage.cells(), f"{before.seconds / usage.seconds:.2f}×"] for name, usage in usages.items()
    ]

    tasks = read_tasks(times)
    serial, curve = serial_seconds(tasks, proposed.seconds), []
    for count in WORKERS:
        steps = replay(tasks, count)
        search = steps["carry_out"]
        seconds = serial, search, sum(steps.values()) - search, serial + sum(steps.values())
        curve.append([str(count), *(f"{part:.0f} s" for part in seconds)])
    return "\n\n".join(
        [
            markdown(["Study", "Time", "Peak disk", "Peak private memory", "Against 0.1.0"], rows),
            f"`tuner status` afterwards: {again.seconds:.1f} s",
            markdown(
                ["Workers", "The command alone", "Searching", "Building, indexing and testing", "In all"],
                curve,
            ),
        ]
    )
