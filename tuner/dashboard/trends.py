"""Lays out the front page's two charts: the score and the weights of each run and check, oldest first.

All positions are percentages of a chart's height, so the page draws them with plain CSS.
"""

from collections import Counter
from dataclasses import dataclass

from tuner.reports.html.page import COLOURS
from tuner.reports.runs import TimelineEntry

MOST_COLUMNS = 52
MOST_DATES = 8  # under a chart; more would overlap


@dataclass(frozen=True)
class Column:
    entry: TimelineEntry
    date: str  # the label under it, which most columns of a long history lack
    score: tuple[float, float, float] | None  # the interval's low end, the mean and the high end
    weights: dict[str, float]  # in the order of the legend


@dataclass(frozen=True)
class Trends:
    metric: str  # that of the latest entry; scores of another metric are not drawn
    top_score: float  # at the top of the chart, whose bottom is 0
    columns: list[Column]
    colours: dict[str, str]  # by factor
    n_older: int  # the entries that are not shown


def trends_of(timeline: list[TimelineEntry]) -> Trends | None:
    if not timeline:
        return None
    entries, metric = timeline[-MOST_COLUMNS:], timeline[-1].metric
    scores = [entry.score if entry.metric == metric else None for entry in entries]
    # The interval of a few users is huge, and must not flatten the others.
    top = max((min(score.high, 1.5 * score.mean) for score in scores if score), default=0) * 1.05 or 1.0
    totals: Counter[str] = Counter()
    for entry in entries:
        totals.update({name: weight for name, weight in entry.weights.items() if weight})
    colours = {name: COLOURS[n % len(COLOURS)] for n, (name, _) in enumerate(totals.most_common())}

    def height(score: float) -> float:
        return round(100 * min(max(score / top, 0), 1), 2)

    columns, step = [], -(-len(entries) // MOST_DATES)
    for n, (entry, score) in enumerate(zip(entries, scores, strict=True)):
        is_labelled = (len(entries) - 1 - n) % step == 0
        columns.append(
            Column(
                entry,
                date=(entry.last_event or entry.finished)[:10] if is_labelled else "",
                score=(height(score.low), height(score.mean), height(score.high)) if score else None,
                weights={name: entry.weights[name] for name in colours if entry.weights.get(name)},
            )
        )
    return Trends(metric, top, columns, colours, len(timeline) - len(entries))
