"""The time of every command and every method, on a simulated shop and on one ten times as large.

A command's time includes starting Python and reading the log. A `Study` has read its log before its methods
are timed, and a request's time is the mean of many.
"""

import inspect
import json
import os
import subprocess
import time
import tomllib
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, build_opener

import optuna
import pandas as pd

import tuner
from benchmarks.shop import EVENTS_STUDY, ROWS_IN_LIST, Size, write_shop
from benchmarks.tables import markdown
from tests.studies import TUNER
from tuner.cli import app

SMALL, GROWTH = Size(users=3_000, items=2_000, events=40_000, files=30, lists=1_000), 10
WARM_UP = Size(users=1_000, items=2_000, events=30_000, files=2, lists=100)  # compiles before any timing
WEIGHTS = {"trending": 1, "similar-users": 1, "similar-items": 1, "next-item": 1}
COLUMN_WEIGHTS = {"ctr": 1, "relevance": 1}
WEIGHTS_FLAG = "--weights " + ",".join(f"{name}={weight}" for name, weight in WEIGHTS.items())
SINCE = "2024-10-10"  # four weeks before the log ends
REQUESTS = 200


class Shop:
    """The files of one shop, and what the operations on it share."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events = pd.read_parquet(folder / "events.parquet")
        self.shown = pd.read_parquet(folder / "shown.parquet")
        self.one_list = self.shown[:ROWS_IN_LIST]
        self.one_list_as_text = self.one_list.astype(str)
        self.users = cycle(self.events.user.drop_duplicates().sample(REQUESTS, random_state=0).tolist())
        self.in_stock = self.events.item.drop_duplicates().tolist()[::2]

    @cached_property
    def study(self) -> tuner.Study:
        """It has a store and trials of its own, so the commands leave it all its work."""
        return tuner.Study(self.folder / "shop.toml", dir=self.folder / "python")

    @cached_property
    def model(self) -> Any:
        return self.study.fit(WEIGHTS)

    @cached_property
    def ruled_model(self) -> Any:
        return tuner.Study(self.folder / "ruled-shop.toml").fit(WEIGHTS)

    @cached_property
    def reranker(self) -> Any:
        return tuner.Study(self.folder / "shown.toml").fit(COLUMN_WEIGHTS)

    @cached_property
    def ruled_reranker(self) -> Any:
        return tuner.Study(self.folder / "ruled-shown.toml").fit(COLUMN_WEIGHTS)

    def read(self, **source: Any) -> None:
        """Opens a new study on the log in this form, and has it read and split the log."""
        table = tomllib.loads(EVENTS_STUDY) | {"events": {"time": "time", **source}}
        tuner.Study(table, data=self.folder, dir=self.folder / "reading").status()

    def command(self, arguments: str) -> None:
        subprocess.run([*TUNER, *arguments.split()], cwd=self.folder, check=True, capture_output=True)

    def open_dashboard(self) -> None:
        """Starts the dashboard, fetches its first page and stops it."""
        command = [*TUNER, "dashboard", "shop.toml", "--port", "0", "--json"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=self.folder, text=True, **streams) as server:
            try:
                url = json.loads("".join(islice(server.stdout, 3)))["url"]  # The JSON has three lines.
                build_opener(ProxyHandler({})).open(url).read()
            finally:
                server.terminate()

    def search_with_optuna(self) -> None:
        optuna.create_study(direction="maximize").optimize(self.study.objective(), n_trials=20)

    def explain(self) -> None:
        user = next(self.users)
        self.model.explain(self.model.recommend(user, k=1)[0][0], user)


class Operation(NamedTuple):
    """A row of the table. Rows run in order, and later ones use what earlier ones wrote."""

    name: str  # "tuner COMMAND" or "Class.method"
    case: str
    action: Callable[[Shop], object]
    repeats: int = 1  # With more than one, an extra first call is not timed.


def _command(name: str, arguments: str, case: str = "") -> Operation:
    return Operation(f"tuner {name}", case, lambda shop: shop.command(f"{name} {arguments}"))


def _request(case: str, **arguments: Any) -> Operation:
    def ask(shop: Shop) -> None:
        shop.model.recommend(next(shop.users), **arguments)

    return Operation("Model.recommend", case, ask, REQUESTS)


COMMANDS = [
    _command("demo", "demo", "its own log, of one size"),
    _command("init", "events.csv --items items.csv"),
    _command("split", "shop.toml -o split"),
    _command("build", "shop.toml"),
    _command("run", "shop.toml", "after `build`"),
    _command("status", "shop.toml"),
    _command("history", "shop.toml"),
    _command("report", "shop.toml"),
    _command("report", "shop.toml --html report.html", "`--html`"),
    _command("evaluate", f"shop.toml {WEIGHTS_FLAG}"),
    _command("export", "shop.toml -o weights.json"),
    _command("recommend", f"shop.toml {WEIGHTS_FLAG} -o lists.csv", "all users, to CSV"),
    _command("fit", f"shop.toml {WEIGHTS_FLAG} -o model"),
    _command("check", f"shop.toml {WEIGHTS_FLAG} --since {SINCE}"),
    Operation("tuner dashboard", "to its first page", Shop.open_dashboard),
    _command("clean", "shop.toml"),
]
METHODS = [
    Operation("Study.propose", "a frame", lambda s: tuner.Study.propose(s.events)),
    Operation("Study.status", "first use, on Parquet", lambda s: s.study.status()),
    Operation("Study.status", "first use, on CSV", lambda s: s.read(path="events.csv")),
    Operation("Study.status", "first use, on a frame", lambda s: s.read(data=s.events)),
    Operation("Study.status", "first use, on a folder of CSV", lambda s: s.read(path="csv")),
    Operation("Study.status", "first use, on a folder of Parquet", lambda s: s.read(path="parquet")),
    Operation("Study.status", "first use, on a folder of JSON Lines", lambda s: s.read(path="jsonl")),
    Operation("Study.write_split", "", lambda s: s.study.write_split(s.folder / "split")),
    Operation("Study.build", "", lambda s: s.study.build()),
    Operation("Study.run", "after `build`", lambda s: s.study.run()),
    Operation("Study.status", "", lambda s: s.study.status()),
    Operation("Study.history", "", lambda s: s.study.history()),
    Operation("Study.report", "", lambda s: s.study.report()),
    Operation("Study.evaluate", "", lambda s: s.study.evaluate(WEIGHTS)),
    Operation("Study.export", "", lambda s: s.study.export(s.folder / "weights.json")),
    Operation("Study.objective", "and 20 trials", Shop.search_with_optuna),
    Operation("Study.recommend", "all users, to a frame", lambda s: s.study.recommend(WEIGHTS)),
    Operation("Study.fit", "", lambda s: s.model),
    Operation("Study.check", "", lambda s: s.study.check(WEIGHTS, since=SINCE)),
    Operation("Study.clean", "", lambda s: s.study.clean()),
    Operation("Study.remove_trials", "", lambda s: s.study.remove_trials(keep_runs=0)),
    Operation("Model.save", "", lambda s: s.model.save(s.folder / "saved")),
    Operation("tuner.load", "and one request", lambda s: tuner.load(s.folder / "saved").recommend("u1")),
    _request("a known user"),
    _request("`history`", history=["i1", "i2", "i3"]),
    _request("`where`", where={"category": "c1"}),
    _request("`exclude`", exclude=["i1", "i2", "i3"]),
    Operation(
        "Model.recommend",
        "`allow`, with half of the items",
        lambda s: s.model.recommend(next(s.users), allow=s.in_stock),
        REQUESTS,
    ),
    Operation("Model.recommend", "with rules", lambda s: s.ruled_model.recommend(next(s.users)), REQUESTS),
    Operation("Model.explain", "of the best item", Shop.explain, REQUESTS),
    Operation("CandidatesModel.rerank", "all lists", lambda s: s.reranker.rerank(s.shown), 2),
    Operation("CandidatesModel.rerank", "one list", lambda s: s.reranker.rerank(s.one_list), REQUESTS),
    Operation(
        "CandidatesModel.rerank", "one list, with rules", lambda s: s.ruled_reranker.rerank(s.one_list), 20
    ),
    Operation(
        "CandidatesModel.rerank",
        "the same, all as text",
        lambda s: s.ruled_reranker.rerank(s.one_list_as_text),
        20,
    ),
    Operation("CandidatesModel.save", "", lambda s: s.reranker.save(s.folder / "reranker")),
]
OPERATIONS = [*COMMANDS, *METHODS]


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all threads and child processes


def run(_data: Path, work: Path) -> str:
    if missing := without_a_row(OPERATIONS):
        raise SystemExit(f"No operation times {', '.join(missing)}. Add one to {__name__}.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sizes = {"warm-up": WARM_UP, "small": SMALL, "large": SMALL.times(GROWTH)}
    for name, size in sizes.items():
        write_shop(work / name, size)
    time_all(METHODS, work / "warm-up")  # This imports the libraries and loads the compiled code.
    small, large = (time_all(OPERATIONS, work / name) for name in ("small", "large"))
    rows = [
        [
            f"`{operation.name}`",
            operation.case,
            _duration(on_small.seconds),
            _duration(on_large.seconds),
            f"{on_large.seconds / on_small.seconds:.1f}×",
            f"{on_large.cpu_seconds / on_large.seconds:.1f}",
        ]
        for operation, on_small, on_large in zip(OPERATIONS, small, large, strict=True)
    ]
    counts = [[name.capitalize(), *(f"{count:,}" for count in sizes[name])] for name in ("small", "large")]
    tables = [
        markdown(["Shop", "Users", "Items", "Events", "Files in a folder", "Lists of candidates"], counts),
        markdown(["Operation", "Case", "Small", "Large", "Ratio", "Cores busy, large"], rows),
    ]
    return "\n\n".join(tables)


def without_a_row(operations: Iterable[Operation]) -> list[str]:
    """The commands and public methods that none of the operations times."""
    names = {f"tuner {command.callback.__name__}" for command in app.registered_commands}
    for cls in (tuner.Study, tuner.Model, tuner.CandidatesModel):
        methods = inspect.getmembers(cls, inspect.isroutine)
        names |= {f"{cls.__name__}.{name}" for name, _ in methods if not name.startswith("_")}
    return sorted(names - {operation.name for operation in operations})


def time_all(operations: Iterable[Operation], folder: Path) -> list[Timing]:
    shop, timings = Shop(folder), []
    for _, _, action, repeats in operations:
        if repeats > 1:
            action(shop)
        began, cpu_before = time.perf_counter(), _cpu_seconds()
        for _ in range(repeats):
            action(shop)
        timings.append(
            Timing((time.perf_counter() - began) / repeats, (_cpu_seconds() - cpu_before) / repeats)
        )
    return timings


def _cpu_seconds() -> float:
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def _duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2f} ms"
