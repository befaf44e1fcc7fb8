"""The HTML report's charts, as Plotly's JSON. The template holds the style that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tuner.reports.html.diagnostics import TOLERATED_LOSS, Sweep
from tuner.reports.refitting import HARMLESS_LOSS
from tuner.reports.report import Report
from tuner.reports.rows import distinct_blends
from tuner.search.standings import Standings

Chart = dict[str, Any]

# Colours stand for factors, so blends are told apart by their dashes. A browser's forced dark mode darkens
# the page and leaves a chart's lines as they are, so those are a middle grey.
BLEND_GREY = "#6e7b91"
BLEND_DASHES = ["none", "8px,4px", "2px,3px", "10px,3px,2px,3px"]


def sweep_chart(report: Report, sweeps: Sequence[Sweep], colours: dict[str, str]) -> Chart:
    """Changes from the best score. The axis ends soon below it, or the cliffs at 0 and 1 flatten the rest."""
    best = max((sweep.scores[sweep.weight] for sweep in sweeps), default=0) or 1  # All have the same.
    lines: list[dict[str, Any]] = []
    for sweep in sweeps:
        changes = [score / best - 1 for score in sweep.scores.values()]
        marker = {"size": [11 * (weight == sweep.weight) for weight in sweep.scores], "opacity": 1}
        lines.append(
            _line(sweep.factor, list(sweep.scores), changes, colours[sweep.factor]) | {"marker": marker}
        )
    every_change = [change for line in lines for change in line["y"]] or [0]
    depth = max(2 * TOLERATED_LOSS, min(-min(every_change), 5 * TOLERATED_LOSS))
    x_axis = _axis("Weight", range=[-0.02, 1.02])
    y_axis = _axis(
        f"Change in {report.metric}", range=[-depth, max(every_change) + depth / 12], tickformat=".1~%"
    )
    band = {
        "type": "rect",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": -TOLERATED_LOSS,
        "y1": 0,
        "layer": "below",
    }
    band |= {"fillcolor": "#6e7b9126", "line": {"width": 0}}
    return {"data": lines, "layout": {"xaxis": x_axis, "yaxis": y_axis, "shapes": [band]}}


def size_chart(report: Report, colours: dict[str, str]) -> Chart:
    sizes = {size for curve in report.curves.values() for size in curve.scores}
    order = sorted(sizes, key=lambda size: (np.inf, size) if isinstance(size, str) else (size, ""))
    lines = []
    for name, curve in report.curves.items():
        own = sorted(curve.scores, key=order.index)
        lines.append(_line(name, list(map(str, own)), [curve.scores[size] for size in own], colours[name]))
    options = ", ".join(sorted({curve.option for curve in report.curves.values()}))
    x_axis = _axis(options, type="category", categoryarray=list(map(str, order)))
    return {
        "data": lines,
        "layout": {"xaxis": x_axis, "yaxis": _axis(f"{report.metric}, tuning {report.noun}s")},
    }


def staleness_chart(report: Report) -> Chart:
    """The change in score by the age of the fit. The ages grow by multiples, so they are spaced evenly."""
    if not report.staleness:
        return {"data": []}
    ages = ["fresh", *(point.age for point in report.staleness)]
    changes = [0, *(-point.loss for point in report.staleness)]
    line = _line("The recommendation", list(range(len(ages))), changes, BLEND_GREY)
    x_axis = _axis("Age of the fit when its window begins", tickvals=line["x"], ticktext=ages)
    # The axis has a least depth, so that a loss within the noise looks small.
    span = [min(*changes, -2 * HARMLESS_LOSS) - 0.01, max(changes) + 0.01]
    y_axis = _axis(f"Change in {report.metric}", range=span, tickformat=".1~%")
    return {"data": [line], "layout": {"xaxis": x_axis, "yaxis": y_axis}}


def windows_chart(report: Report, colours: dict[str, str]) -> Chart:
    """Each test window's score, beside the best single factor's."""
    if len(report.windows) < 2:
        return {"data": []}
    starts = [window.start for window in report.windows]
    lines = [_line("The recommendation", starts, [w.test for w in report.windows], BLEND_GREY)]
    if report.baseline is not report.recommended:
        label = f"{report.baseline.label} alone"
        lines.append(
            _line(label, starts, [w.baseline for w in report.windows], colours[report.baseline.label])
        )
    axes = {
        "xaxis": _axis("Start of the window", type="date"),
        "yaxis": _axis(str(report.metric), rangemode="tozero"),
    }
    return {"data": lines, "layout": axes}


def progress_chart(report: Report, standings: Standings) -> Chart:
    """The best score so far, for the leading blends."""
    searched, lines = standings.searched(), []
    for result, dash in zip(distinct_blends(report) or report.singles, BLEND_DASHES, strict=False):
        trials = standings.ledger.trials(searched[result.factors].study_id)
        so_far = np.maximum.accumulate([trial.score for trial in trials])
        corners = np.union1d(np.unique(so_far, return_index=True)[1], [len(so_far) - 1])
        line = _line(
            result.label, (corners + 1).tolist(), so_far[corners].tolist(), BLEND_GREY, dash, shape="hv"
        )
        lines.append(line | {"marker": {"size": 4}})
    axes = {"xaxis": _axis("Trial", rangemode="tozero"), "yaxis": _axis(f"Best {report.metric} so far")}
    return {"data": lines, "layout": axes}


def _line(
    name: str, x: Sequence[object], y: Sequence[float], colour: str, dash: str = "none", shape: str = "linear"
) -> dict[str, Any]:
    stroke = {"color": colour, "width": 2, "dash": dash, "shape": shape}
    return {"name": name, "x": x, "y": y, "mode": "lines+markers", "line": stroke}


def _axis(title: str, **settings: object) -> dict[str, Any]:
    return {"title": {"text": title}, **settings}
