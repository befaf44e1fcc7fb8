"""The HTML report's charts, as Plotly's JSON. The template holds the style that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.reports.html.findings import Sweep
from tuner.reports.report import Report
from tuner.search.standings import Standings

Chart = dict[str, Any]

CURVES_OF_PROGRESS = 5


def sweep_chart(report: Report, sweeps: Sequence[Sweep], colours: dict[str, str]) -> Chart:
    lines = [_line(s.factor, list(s.scores), list(s.scores.values()), colours[s.factor]) for s in sweeps]
    for line, sweep in zip(lines, sweeps, strict=True):
        line["marker"] = {"size": [11 * (weight == sweep.weight) for weight in sweep.scores], "opacity": 1}
    return _chart(lines, "Weight", f"{report.metric}, tuning users", range=[-0.02, 1.02])


def size_chart(report: Report, colours: dict[str, str]) -> Chart:
    sizes = {size for curve in report.curves.values() for size in curve}
    order = sorted(sizes, key=lambda size: np.inf if size == "all" else int(size))
    lines = []
    for name, curve in report.curves.items():
        own = sorted(curve, key=order.index)
        lines.append(_line(name, list(map(str, own)), [curve[size] for size in own], colours[name]))
    axis = {"type": "category", "categoryarray": list(map(str, order))}
    return _chart(lines, "Neighbours", f"{report.metric}, tuning users", **axis)


def progress_chart(report: Report, standings: Standings) -> Chart:
    """The best score so far, for the leading blends."""
    searched, lines = standings.searched(), []
    blends = [r for r in report.combinations if len(r.factors) > 1 and not r.repeats_a_subset]
    for result in (blends or report.combinations)[:CURVES_OF_PROGRESS]:
        trials = standings.ledger.trials(searched[result.factors].study_id)
        so_far = np.maximum.accumulate([trial.score for trial in trials])
        corners = np.union1d(np.unique(so_far, return_index=True)[1], [len(so_far) - 1])
        line = _line(result.label, (corners + 1).tolist(), so_far[corners].tolist(), None)
        lines.append(line | {"line": {"shape": "hv"}, "marker": {"size": 4}})
    return _chart(lines, "Trial", f"Best {report.metric} so far", rangemode="tozero")


def _line(name: str, x: Sequence[object], y: Sequence[float], colour: str | None) -> dict[str, Any]:
    return {"name": name, "x": x, "y": y, "mode": "lines+markers", "line": {"color": colour}}


def _chart(lines: list[dict[str, Any]], x_title: str, y_title: str, **x_axis: object) -> Chart:
    return {
        "data": lines,
        "layout": {"xaxis": {"title": {"text": x_title}, **x_axis}, "yaxis": {"title": {"text": y_title}}},
    }
