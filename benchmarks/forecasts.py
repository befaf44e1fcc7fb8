"""What `run` says that it will take, and what it takes, for the study that `init` proposes on each log."""

import re
import subprocess
import time
from pathlib import Path

from benchmarks.large_log import write_large_log
from benchmarks.proposed import run_tuner
from benchmarks.tables import markdown
from tests.studies import TUNER

EVENTS = "events.csv.gz"
# What `init` is given for each log. A file's name stands for its path.
LOGS = {
    "amazon-beauty": [EVENTS, "--items", "items.csv.gz"],
    "amazon-home": [EVENTS],
    "amazon-music": [EVENTS],
    "amazon-sports": [EVENTS, "--items", "items.csv.gz"],
    "citeulike-a": ["train.csv.gz"],
    "diginetica": ["train.csv.gz", "--ordered", "--predict", "next"],
    "foursquare": [EVENTS],
    "globo": [EVENTS],
    "gowalla": ["train.csv.gz"],
    "ifdb": [EVENTS, "--items", "items.csv.gz"],
    "movietweetings": ["ratings.dat", "--columns", "user,item,rating,time"],
    "online-retail": ["online_retail.csv.gz"],
    "retailrocket": [EVENTS],
    "steam": [EVENTS],
    "tafeng": ["train.csv.gz"],
    "yoochoose": [EVENTS],
}
FORECAST = re.compile(r"will take roughly ([\d.,]+) (s|min)")


def run(data: Path, work: Path) -> str:
    run_tuner("demo", work / "warming")  # The first run on a machine also compiles.
    write_large_log(large := work / "events.parquet")
    logs = {name: init_arguments(data, name) for name in LOGS} | {"20 million events": [large]}
    rows = []
    for name, arguments in logs.items():
        run_tuner("init", *arguments, "-o", study := work / name / "study.toml")
        forecast, said_after, seconds = _timed_run(study)
        times = (f"{part:.0f} s" for part in (forecast, said_after, seconds))
        rows.append([name, *times, f"{forecast / seconds:.2f}"])
    return markdown(["Log", "Forecast", "Said after", "The whole run", "Forecast over run"], rows)


def init_arguments(data: Path, name: str) -> list[object]:
    return [data / name / word if "." in word else word for word in LOGS[name]]


def _timed_run(study: Path) -> tuple[float, float, float]:
    """Returns the first forecast, when it was printed, and how long the command took, all in seconds."""
    began, forecasts, lines = time.perf_counter(), [], []
    command = [*TUNER, "run", str(study)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        for line in process.stderr:
            lines.append(line)
            if found := FORECAST.search(line):
                seconds = float(found[1].replace(",", "")) * (60 if found[2] == "min" else 1)
                forecasts.append((seconds, time.perf_counter() - began))
    if process.returncode:
        raise subprocess.SubprocessError("".join(lines))
    return *forecasts[0], time.perf_counter() - began
