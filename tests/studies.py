"""Tiny studies, and the command as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pytest

import tuner
from tuner.cli import main

TUNER = [sys.executable, "-m", "tuner"]
ROOT = Path(__file__).parents[1]

FACTORS = """
[factors.pop]
kind = "popularity"

[factors.ucf]
kind = "user-knn"
similarity = "jaccard"
neighbors = [3, 10, "all"]

[factors.next]
kind = "transitions"
"""


class Study(tuner.Study):
    """Also shows its workspace: `store`, `split`, `file`, `standings` and the rest."""

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "_workspace"), name)

    def __setattr__(self, name, value):
        object.__setattr__(self if name == "_workspace" else self._workspace, name, value)


def blocks(page, language):
    """The code blocks of a page of the docs."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


def made_up_events(users=300, items=150, seed=0):
    """Rows of user, item and time, with popular items, tastes and sequels, so that each factor helps."""
    random = np.random.default_rng(seed)
    popularity = 1 / np.arange(3, items + 3) ** 0.7
    rows = []
    for user in range(users):
        liking = popularity * np.where(np.arange(items) % 6 == user % 6, 8, 1)
        item = 0
        for time in range(random.integers(6, 14)):
            follows = time and random.random() < 0.25
            item = (item + 7) % items if follows else random.choice(items, p=liking / liking.sum())
            rows.append((f"u{user}", f"i{item}", time))
    return rows


def tastes(users, items):
    """What `made_up_events` lets each user like."""
    return np.array([[int(user[1:]) % 6 == int(item[1:]) % 6 for item in items] for user in users])


def write_events(path, rows):
    path.write_text("user,item,time\n" + "".join(f"{user},{item},{time}\n" for user, item, time in rows))


def write_study(folder, *, factors=FACTORS, trials=70, metric="map@20", search="", more="", **log):
    """Writes shop.toml, and events.csv unless it is there. `more` is further TOML tables."""
    folder.mkdir(parents=True, exist_ok=True)
    if log or not (folder / "events.csv").exists():
        write_events(folder / "events.csv", made_up_events(**log))
    study = folder / "shop.toml"
    study.write_text(
        f'metric = "{metric}"\n[events]\npath = "events.csv"\n{factors}\n'
        f"[search]\ntrials = {trials}\n{search}\n{more}\n"
    )
    return study


def run_command(*arguments, **options):
    """In a process of its own."""
    return subprocess.run([*TUNER, *map(str, arguments)], capture_output=True, text=True, **options)


def call_command(capsys, *arguments):
    """In this process, which saves the imports. Shaped like `run_command`'s result."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["tuner", *map(str, arguments)])
        main()
    stdout, stderr = capsys.readouterr()
    return SimpleNamespace(returncode=stop.value.code or 0, stdout=stdout, stderr=stderr)


def stored_trials(storage):
    """Each study's trials as Optuna reads them, by name. `storage` is a URL or a SQLite file."""
    url = f"sqlite:///{storage}" if isinstance(storage, Path) else storage
    opened = optuna.storages.RDBStorage(url)
    trials = {
        study.study_name: [
            (trial.number, trial.state.name, trial.params, trial.value)
            for trial in opened.get_all_trials(study._study_id)
        ]
        for study in opened.get_all_studies()
    }
    opened.engine.dispose()
    return trials


DAY, NEW_YEAR = 86_400, 1_704_067_200  # 2024
DATED_FACTORS = """
[factors.hot]
kind = "popularity"
half_life = ["2d", "60d"]

[factors.ucf]
kind = "user-knn"
neighbors = 30
"""


def dated_events(users=400, items=80, days=70, seed=0):
    """Rows of user, item, epoch seconds, kind of event and quantity. Fashions pass, and users arrive."""
    random = np.random.default_rng(seed)
    peak, rows = np.linspace(0, days, items), []
    for user in range(users):
        first = random.uniform(0, days) * (user % 3 == 0)
        for day in np.sort(random.uniform(first, days, random.integers(6, 20))):
            liking = (
                np.where(np.arange(items) % 4 == user % 4, 6, 1)
                / (1 + ((day - peak) / 4) ** 2)
                * (peak < day + 5)
            )
            item = random.choice(items, p=liking / liking.sum())
            kind = random.choice(["view", "view", "buy"])
            rows.append((f"u{user}", f"i{item}", NEW_YEAR + int(day * DAY), kind, random.integers(1, 5)))
    return rows


def write_dated_study(folder, rows=None, *, factors=DATED_FACTORS, trials=40, metric="ndcg@10", **more):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [("user", "item", "time", "event", "quantity"), *(rows or dated_events())]
    (folder / "events.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return write_study(folder, factors=factors, trials=trials, metric=metric, **more)
