"""What `init`'s study delivers when its weights are tuned once, and its model is refitted every window."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import tuner
from benchmarks.backtest import (
    Request,
    Scores,
    clustered_interval,
    ndcg_scores,
    next_requests,
    read_events,
    sampled,
    time_at,
    window_requests,
)
from benchmarks.proposed import Proposed, items_in, tune_proposal
from benchmarks.tables import markdown

# Each log with the window that it is given. With none, `init` chooses.
CASES: list[tuple[str, str | None]] = [
    ("globo", None),
    ("movietweetings", "1d"),
    ("movietweetings", None),
    ("ifdb", None),
    ("yoochoose", None),
    ("foursquare", None),
    ("steam", None),
    ("amazon-music", None),
    ("online-retail", None),
]
CUT, K = 0.8, 10
MOST_WINDOWS = 30  # If the last fifth of a log holds more, so many are taken at even distances.
HALF_LIVES = (0.25, 1, 4, 16)  # of the trending lists, in windows
UNITS = {"h": 3600, "d": 86_400, "w": 604_800}


def run(data: Path, work: Path, n_requests: int | None = None) -> str:
    header = [f"NDCG@{K}", "Window", "Requests", "Delivered", "Claimed", "Best baseline", "Lead", "Verdict"]
    rows = []
    for n, (name, window) in enumerate(CASES):
        events = read_events(data, name)
        arguments = ["--window", window] if window else []
        earlier = events[events.time < time_at(events, CUT)]
        study = tune_proposal(earlier, work / str(n), f"ndcg@{K}", *arguments)
        window = study.study["split"]["window"]
        rows.append([name, window, *backtest(events, study, work / str(n), window, n_requests)])
    return markdown(header, rows)


def backtest(events: pd.DataFrame, study: Proposed, folder: Path, window: str, most: int | None) -> list[str]:
    """The cells of one row. `folder` holds the study's exported weights."""
    length = round(float(window[:-1]) * UNITS[window[-1]])
    ask = next_requests if study.study["split"].get("predict") == "next" else window_requests
    cut = time_at(events, CUT)
    starts = cut + np.unique((events.time[events.time >= cut] - cut) // length) * length
    asked = {int(start): ask(events, start, start + length, repeats=study.lists_repeats) for start in starts}
    # Taking windows by their requests keeps a thin tail from using up the sample.
    sizes = np.cumsum([len(requests) for requests in asked.values()])
    if np.count_nonzero(np.diff(sizes)) >= MOST_WINDOWS:
        starts = np.unique(
            starts[sizes.searchsorted((np.arange(MOST_WINDOWS) + 0.5) * sizes[-1] / MOST_WINDOWS)]
        )
        each = round(np.median([len(asked[start]) for start in starts]))
        asked = {int(start): sampled(asked[start], each) for start in starts}

    scores: dict[str, list[Scores]] = {}
    windows: list[int] = []
    for start, requests in asked.items():
        if not (requests := sampled(requests, most and most // len(asked))):
            continue
        known = events[events.time < start]
        model = tuner.Study(study.study | {"events": {"data": known}}, dir=folder).fit(
            folder / "weights.json"
        )
        lists = {"ours": [items_in(model.recommend(r.user, history=r.history, k=K)) for r in requests]}
        for label, baseline in _baselines(known, start, length, study.lists_repeats).items():
            lists[label] = list(map(baseline, requests))
        for label, own in lists.items():
            scores.setdefault(label, []).append(ndcg_scores(own, requests, K))
        windows += [start] * len(requests)

    means = {label: np.concatenate(of_windows) for label, of_windows in scores.items()}
    ours = means.pop("ours")
    best = max(means, key=lambda label: means[label].mean())
    low, high = clustered_interval(ours - means[best], windows)
    figures = [
        f"{len(ours):,}",
        f"{ours.mean():.4f}",
        f"{study.claimed:.4f}",
        f"{means[best].mean():.4f}, {best}",
    ]
    return [*figures, f"{low:+.4f} to {high:+.4f}", study.report["outcome"]]


def _baselines(
    known: pd.DataFrame, now: int, length: int, repeats: bool
) -> dict[str, Callable[[Request], Sequence[str]]]:
    """Trending lists and, where repeats count, each user's most frequent items, the latest first."""
    had = known.groupby("user").item.agg(list).to_dict()

    def history(request: Request) -> list[str]:
        return had.get(request.user, []) + [item for item, _ in request.history]

    def trending(half_life: float) -> Callable[[Request], Sequence[str]]:
        weights = np.exp2((known.time - now) / (half_life * length))
        leading = weights.groupby(known.item).sum().sort_values(ascending=False).index[:2000].tolist()

        def listed(request: Request) -> Sequence[str]:
            seen = set() if repeats else set(history(request))
            return [item for item in leading[: K + len(seen)] if item not in seen][:K]

        return listed

    baselines = {f"trending {half_life:g}": trending(half_life) for half_life in HALF_LIVES}

    def most_frequent(request: Request) -> Sequence[str]:
        own = [item for item, _ in Counter(reversed(history(request))).most_common(K)]
        return list(dict.fromkeys([*own, *baselines["trending 1"](request)]))[:K]

    return baselines | ({"personal frequency": most_frequent} if repeats else {})
