"""What the HTML report shows of a trade-off."""

from html import escape
from typing import Any

from tuner.reports.findings import Findings
from tuner.reports.html.charts import BLEND_GREY
from tuner.reports.tradeoff import change_in_words, curve_cells, figure, measure_in_words, score_change

LIMIT_COLOUR = "#cc3311"


def tradeoff_chart(report: Findings) -> dict[str, Any]:
    """The change in the tuning score against the measure, with a line at `give_up`."""
    if (tradeoff := report.tradeoff) is None:
        return {"data": []}
    points, limit = tradeoff.points, -tradeoff.options.give_up
    measures = [point.measure for point in points]
    curve = {
        "name": "The points, with the chosen one larger",
        "x": measures,
        "y": [-point.given_up for point in points],
        "text": [f"point {point.number}" for point in points],
        "mode": "lines+markers",
        "line": {"color": BLEND_GREY, "width": 2, "dash": "none"},
        "marker": {"size": [13 if point is tradeoff.chosen else 6 for point in points], "opacity": 1},
        "hoverinfo": "text+x+y",
    }
    give_up = {
        "name": "give_up",
        "x": [measures[0], measures[-1]],
        "y": [limit, limit],
        "mode": "lines",
        "line": {"color": LIMIT_COLOUR, "width": 1, "dash": "7px,4px"},
    }
    # Plotly reads tags in a title, and this one holds the user's SQL.
    x_axis: dict[str, Any] = {"title": {"text": escape(tradeoff.measure_name, quote=False)}}
    if tradeoff.is_coverage:
        x_axis["tickformat"] = ".1~%"
    elif measures[-1] > 5 * measures[0] > 0:  # A skewed measure would squeeze the useful points together.
        x_axis |= {"type": "log", "tickformat": ",~r"}
    y_axis = {"title": {"text": f"Change in {report.metric}"}, "tickformat": ".1~%"}
    return {"data": [curve, give_up], "layout": {"xaxis": x_axis, "yaxis": y_axis}}


def tradeoff_texts(report: Findings) -> dict[str, Any] | None:
    """What tradeoff.html.jinja writes."""
    if (tradeoff := report.tradeoff) is None:
        return None
    measure, score = tradeoff.test_measure, score_change(report)
    tested = {
        tradeoff.measure_name: (figure(report, measure.after.mean), change_in_words(measure)),
        str(report.metric): (f"{score.after.mean:.{report.decimals}f}", change_in_words(score)),
    }
    return {
        "measure": measure_in_words(report),
        "rows": curve_cells(report),
        "tested": tested if report.traded else {},
    }
