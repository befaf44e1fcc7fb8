"""The same number of events over 100,000 items and over a million: the commands, and a served request."""

import shutil
import subprocess
from pathlib import Path

import tuner
from benchmarks.commands import Usage, watch
from benchmarks.large_log import write_large_log
from benchmarks.serving import against_implicit, sample_users
from benchmarks.tables import markdown
from factors.events.training import whole_log
from tests.studies import TUNER, Study

USERS, EVENTS = 100_000, 1_500_000
SMALL, LARGE = 100_000, 1_000_000  # items


def run(_data: Path, work: Path) -> str:
    folders = {n_items: work / str(n_items) for n_items in (SMALL, LARGE)}
    for n_items, folder in folders.items():
        folder.mkdir()
        write_large_log(folder / "events.parquet", USERS, n_items, EVENTS, every_item=True)
    # Both get one study. For the smaller catalogue, whose users repeat more, `init` would add factors.
    study = folders[LARGE] / "study.toml"
    init = ["init", folders[LARGE] / "events.parquet", "-o", study]
    subprocess.run([*TUNER, *init], check=True, capture_output=True)
    shutil.copy(study, folders[SMALL])
    watch(work, "demo", work / "warming")
    small, large = (_commands(folder) for folder in folders.values())
    rows = [
        [
            f"`{name}`",
            small[name].cells()[0],
            *large[name].cells(),
            f"{large[name].seconds / small[name].seconds:.2f}",
        ]
        for name in small
    ]
    header = ["Command", "100,000 items", "A million", "Its disk", "Its private memory", "Ratio of times"]
    return f"{markdown(header, rows)}\n\n{_requests(folders[LARGE])}"


def _commands(folder: Path) -> dict[str, Usage]:
    study, weights = folder / "study.toml", ("--weights", folder / "weights.json")
    usages = {"run": watch(folder, "run", study)}
    watch(folder, "export", study, "-o", weights[1])
    usages["fit"] = watch(folder, "fit", study, *weights, "-o", folder / "model")
    usages["recommend"] = watch(folder, "recommend", study, *weights, "-o", folder / "lists.parquet")
    return usages


def _requests(folder: Path) -> str:
    study, recommended = Study(folder / "study.toml"), tuner.load(folder / "model")
    train = whole_log(study.log)
    users = sample_users(train)
    ids = [train.user_ids[user] for user in users]
    options = {name: factor.all_choices()[-1] for name, factor in study.factors.items()}
    plain = study.fit(dict.fromkeys(study.file.factors, 1), options)
    name = "the adaptive blend" if recommended.is_adaptive else "the recommended blend"
    calls = {
        "A known user, all of `init`'s factors": lambda n: plain.recommend(ids[n]),
        f"A known user, {name}": lambda n: recommended.recommend(ids[n]),
    }
    return against_implicit(train, users, calls)
