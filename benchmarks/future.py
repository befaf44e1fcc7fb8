"""What the default workflow delivers on events that it never saw, beside simple lists.

The product is only run, as a command. The cut, the baselines and the scoring share no code with it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import STUDIES, backtest
from benchmarks.proposed import run_tuner
from benchmarks.tables import markdown

FIRST_PART = 0.86  # of the events
K = 10
HALF_LIFE = 7 * 86_400
OURS = "What `init` proposes"

Lists = Mapping[str, Sequence[str]]  # by user, best first


@dataclass(frozen=True)
class Cut:
    """A log in two parts, each with the columns user, item and seconds."""

    past: pd.DataFrame
    future: pd.DataFrame
    init_arguments: list[str]  # the first part as a file, in the log's own form

    @classmethod
    def of(cls, events: pd.DataFrame, *init_arguments: object) -> "Cut":
        is_past = events.seconds < events.seconds.sort_values().iloc[int(FIRST_PART * len(events))]
        return cls(events[is_past], events[~is_past], list(map(str, init_arguments)))


@dataclass(frozen=True)
class Problem:
    cut: Cut
    repeats: bool

    def ruled_out(self) -> dict[str, set[str]]:
        """For each known user."""
        had = self.cut.past.groupby("user").item.agg(set)
        return {user: set() if self.repeats else items for user, items in had.items()}

    def answers(self) -> dict[str, set[str]]:
        """Items that first appear after the cut count, though nobody can list them."""
        ruled_out, chosen = self.ruled_out(), self.cut.future.groupby("user").item.agg(set)
        wanted = {user: items - ruled_out[user] for user, items in chosen.items() if user in ruled_out}
        return {user: items for user, items in wanted.items() if items}


def run(data: Path, work: Path) -> str:
    movies, retail = cut_movietweetings(data, work), cut_online_retail(data, work)
    problems = {
        "movietweetings": Problem(movies, repeats=False),
        "online-retail, new items": Problem(retail, repeats=False),
        "online-retail, with repeats": Problem(retail, repeats=True),
    }
    columns = [compare(problem, work / f"problem-{n}") for n, problem in enumerate(problems.values())]
    rows = [[method, *(column.get(method, "") for column in columns)] for method in columns[-1]]
    studies = [_study_row(name, data, work) for name in ("tafeng", "retailrocket")]
    return "\n\n".join(
        [
            markdown([f"NDCG@{K} on the last {1 - FIRST_PART:.0%}", *problems], rows),
            markdown(["Study", "Metric", "Test users", "Recommended", "Best single factor"], studies),
        ]
    )


def cut_movietweetings(data: Path, work: Path) -> Cut:
    lines = (data / "movietweetings/ratings.dat").read_text(encoding="utf-8").splitlines(keepends=True)
    events = pd.DataFrame([line.split("::") for line in lines], columns=["user", "item", "rating", "seconds"])
    cut = Cut.of(events.astype({"seconds": int}), work / "ratings.dat")
    (work / "ratings.dat").write_text("".join(lines[n] for n in cut.past.index), encoding="utf-8")
    return cut


def cut_online_retail(data: Path, work: Path) -> Cut:
    rows = pd.read_csv(data / "online-retail/online_retail.csv.gz", dtype=str)
    seconds = (pd.to_datetime(rows.InvoiceDate) - pd.Timestamp(0)).dt.total_seconds()
    events = pd.DataFrame({"user": rows.CustomerID, "item": rows.StockCode, "seconds": seconds})
    counted = events[rows.CustomerID.notna() & (rows.Quantity.astype(int) > 0)]
    cut = Cut.of(counted, work / "retail.csv", "--where", "Quantity > 0")
    rows[seconds < cut.future.seconds.min()].to_csv(work / "retail.csv", index=False)
    return cut


def compare(problem: Problem, work: Path) -> dict[str, str]:
    """A column of the table. The intervals are of our lead, paired by user."""
    work.mkdir(exist_ok=True)
    answers, proposed = problem.answers(), propose(problem, work)
    claimed, lists = deliver(proposed, work / "proposed.toml", list(answers))
    scores = {method: ndcg(found, answers) for method, found in ({OURS: lists} | baselines(problem)).items()}
    column = {"Known users who come back": f"{len(answers):,}"}
    for method, own in scores.items():
        column[method] = f"{own.mean():.4f}"
        if method != OURS:
            low, high = stats.ttest_rel(scores[OURS], own).confidence_interval()
            column[method] += f" ({low:+.4f} to {high:+.4f})"
        else:
            column[f"{method}: claimed"] = f"{claimed:.4f}"
    return column


def propose(problem: Problem, work: Path) -> str:
    """What `init` writes, with only the metric and the stated problem edited. Every event is a hit."""
    run_tuner("init", *problem.cut.init_arguments, "-o", work / "init.toml")
    text = (work / "init.toml").read_text(encoding="utf-8")
    for key, line in {
        "metric": f'metric = "ndcg@{K}"',
        "targets": "",
        "exclude_seen": f"exclude_seen = {json.dumps(not problem.repeats)}",
    }.items():
        text = re.sub(rf"(?m)^{key} = .*", line, text)
    return text


def deliver(text: str, study: Path, users: list[str]) -> tuple[float, Lists]:
    """The test score that the report claims, and the lists of the weights that it recommends."""
    weights, wanted, lists = (study.with_suffix(ending) for ending in (".json", ".txt", ".csv"))
    study.write_text(text, encoding="utf-8")
    wanted.write_text("\n".join(users), encoding="utf-8")
    report = run_tuner("run", study, "--workers", 1)
    run_tuner("export", study, "-o", weights)
    run_tuner("recommend", study, "--weights", weights, "--users-file", wanted, "-k", K, "-o", lists)
    rows = pd.read_csv(lists, dtype={"user": str, "item": str}).sort_values("rank")
    return report["recommended"]["test"], rows.groupby("user").item.agg(list).to_dict()


def baselines(problem: Problem) -> dict[str, Lists]:
    past, ruled_out, users = problem.cut.past, problem.ruled_out(), problem.answers()

    def listed(ranking: Sequence[str], own: Lists) -> Lists:
        lists = {}
        for user in users:
            first = own.get(user, [])[:K]
            rest = (item for item in ranking if item not in ruled_out[user] and item not in first)
            lists[user] = list(islice(chain(first, rest), K))
        return lists

    popularity = past.groupby("item").user.nunique().sort_values(ascending=False, kind="stable")
    faded = np.exp2((past.seconds - past.seconds.max()) / HALF_LIFE)
    trending = faded.groupby(past.item).sum().sort_values(ascending=False, kind="stable")
    found = {"Popularity": listed(list(popularity.index), {}), "Trending": listed(list(trending.index), {})}
    if problem.repeats:  # otherwise all of a user's own items are ruled out, and popularity is left
        counts = past.groupby(["user", "item"]).size().reset_index(name="times")
        counts = counts.assign(popularity=counts.item.map(popularity))
        own = counts.sort_values(["times", "popularity"], ascending=False).groupby("user").item.agg(list)
        found["Personal frequency"] = listed(list(popularity.index), own.to_dict())
    return found


def ndcg(lists: Lists, answers: Mapping[str, set[str]]) -> np.ndarray:
    """For each user who has answers."""
    return np.array([backtest.ndcg(lists.get(user, ()), wanted, K) for user, wanted in answers.items()])


def _study_row(name: str, data: Path, work: Path) -> list[str]:
    report = run_tuner(
        "run", STUDIES / f"{name}.toml", "--data", data / name, "--dir", work / name, "--workers", 1
    )
    single = report["baseline"]
    scores = [f"{report['recommended']['test']:.4f}", f"{single['test']:.4f} ({single['factors'][0]})"]
    return [name, report["metric"], f"{report['data']['test_users']:,}", *scores]
