"""What a saved model delivers when it is asked with live history: `next` against `window`."""

from pathlib import Path
from statistics import geometric_mean

from benchmarks.backtest import lead, ndcg_scores, next_requests, read_events, sampled, time_at
from benchmarks.proposed import items_in, tune_proposal
from benchmarks.tables import markdown

LOGS = ["yoochoose", "ifdb", "movietweetings", "amazon-music", "foursquare", "globo"]
CUT, END = 0.8, 0.9  # shares of the events
K = 10


def run(data: Path, work: Path, n_requests: int | None = None) -> str:
    ratios, rows = zip(*(compare(name, data, work, n_requests) for name in LOGS), strict=True)
    header = [f"NDCG@{K}", "Requests", "`next`", "Claimed", "`window`", "Claimed", "Ratio", "Lead", "CPU"]
    mean = ["Geometric mean", *[""] * 5, f"{geometric_mean(ratios):.2f}", "", ""]
    return markdown(header, [*rows, mean])


def compare(name: str, data: Path, work: Path, n_requests: int | None) -> tuple[float, list[str]]:
    """The ratio of the two delivered scores, and the log's row of the table."""
    events = read_events(data, name)
    cut = time_at(events, CUT)
    studies = [
        tune_proposal(events[events.time < cut], work / name / predict, f"ndcg@{K}", "--predict", predict)
        for predict in ("next", "window")
    ]
    (repeats,) = {study.lists_repeats for study in studies}  # Both must answer the same question.
    requests = sampled(next_requests(events, cut, time_at(events, END), repeats=repeats), n_requests)
    scores, row = [], [name, f"{len(requests):,}"]
    for study in studies:
        lists = (items_in(study.model.recommend(r.user, history=r.history, k=K)) for r in requests)
        scores.append(ndcg_scores(lists, requests, K))
        row += [f"{scores[-1].mean():.4f}", f"{study.claimed:.4f}"]
    ours, theirs = scores
    ratio = float(ours.mean() / theirs.mean())
    return ratio, [*row, f"{ratio:.2f}", lead(ours, theirs, requests), f"{studies[0].cpu_seconds:.0f} s"]
