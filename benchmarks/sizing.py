"""What it costs in score that `init` gives a large log a cheaper study, measured on smaller, real logs."""

import tomllib
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from benchmarks.future import cut_movietweetings, cut_online_retail
from benchmarks.tables import markdown
from tuner import Study
from tuner.proposal import problem
from tuner.proposal.proposing import propose

LONG_LISTS = {"similar-users": [20, 50, 200, 500, 2000, "all"], "similar-items": [200, "all"]}
LONG, USUAL, LARGE = "Long lists", "The usual proposal", "The proposal for a large log"


def run(data: Path, work: Path) -> str:
    logs = {
        "movietweetings": cut_movietweetings(data, work).init_arguments[0],
        "online-retail": cut_online_retail(data, work).init_arguments[0],
        "amazon-beauty": str(data / "amazon-beauty/events.csv.gz"),
    }
    columns = [scores(log, work / name) for name, log in logs.items()]
    rows = [
        [
            study,
            *(f"{column[study]:.4f}" for column in columns),
            f"{fmean(column[study] / column[LONG] for column in columns) - 1:+.1%}",
        ]
        for study in (LONG, USUAL, LARGE)
    ]
    return markdown(["Test NDCG@10", *logs, "Mean change"], rows)


def scores(log: str, work: Path) -> dict[str, float]:
    """Of each study's winner, all on the usual study's test users."""
    usual = _proposed(log)
    with patch.object(problem, "LARGE_LOG", 0):
        large = _proposed(log)
    longer = {name: usual["factors"][name] | {"neighbors": sizes} for name, sizes in LONG_LISTS.items()}
    long = usual | {"factors": usual["factors"] | longer, "search": {"combinations": "full"}}
    work.mkdir(exist_ok=True)
    studies = {  # they share their stored scores, but no trial
        name: Study(table | {"name": "proposed"}, dir=work, storage=f"sqlite:///{work}/{n}.db")
        for n, (name, table) in enumerate([(LONG, long), (USUAL, usual), (LARGE, large)])
    }
    best = {name: study.run(workers=1).best for name, study in studies.items()}
    large_score = studies[USUAL].evaluate(best[LARGE], users="test").metrics["ndcg@10"]
    return {LONG: best[LONG].test, USUAL: best[USUAL].test, LARGE: large_score}


def _proposed(log: str) -> dict[str, Any]:
    """With every event as a hit, as in the `future` benchmark."""
    table = tomllib.loads(propose(log).study_text(Path("study.toml")))
    table["split"].pop("targets", None)
    return table
