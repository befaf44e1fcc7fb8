"""The report as one HTML file that opens offline."""

from dataclasses import dataclass, replace
from itertools import cycle

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from tuner.reports.assembling import Measure
from tuner.reports.html.charts import progress_chart, size_chart, sweep_chart
from tuner.reports.html.findings import TOLERATED_LOSS, coverage, history_groups, omissions, sweeps
from tuner.reports.intervals import Interval
from tuner.reports.report import Report, Result
from tuner.search.standings import Standings
from tuner.spec.metric import METRICS
from tuner.store.store import Store

# Paul Tol's vibrant and muted colours, which colour-blind readers can tell apart.
COLOURS = ["#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#33bbee", "#999933", "#332288", "#882255"]
SHORT_LIST = 10  # the k of the metrics shown beside the tuned one
LEADING_ROWS = 6  # of the table; other blends show on request


@dataclass(frozen=True)
class TableRow:
    result: Result
    roles: list[str]
    test: Interval
    gain: Interval  # over the best single factor
    leading: bool


def report_html(report: Report, store: Store, standings: Standings, measure: Measure) -> str:
    colours = dict(zip(standings.factors, cycle(COLOURS)))
    rows, swept = _rows(report), sweeps(report, measure)
    compared = [row for row in rows if row.roles]
    metrics = [replace(report.metric, kind=kind, k=SHORT_LIST) for kind in METRICS]
    metrics = [report.metric, *metrics, replace(report.metric, kind="recall", k=10 * SHORT_LIST)]
    charts = {
        "sweeps": sweep_chart(report, swept, colours),
        "sizes": size_chart(report, colours),
        "progress": progress_chart(report, standings),
    }
    environment = Environment(
        loader=PackageLoader("tuner.reports.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        report=report,
        rows=rows,
        compared=compared,
        metrics=list(dict.fromkeys(metrics)),
        short_list=SHORT_LIST,
        coverage=coverage(store, standings.factors, [row.result.weight_set for row in compared], SHORT_LIST),
        omissions=omissions(report, measure),
        sweeps=swept,
        tolerated_loss=TOLERATED_LOSS,
        history=history_groups(report, store.split.train),
        charts={name: chart for name, chart in charts.items() if chart["data"]},
        colours=colours,
        palette=COLOURS,
        plotly=Markup(get_plotlyjs()),
    )


def _rows(report: Report) -> list[TableRow]:
    holders = {
        "best": report.best,
        "simplest as good": None if report.simplest is report.best else report.simplest,
        "best single": report.baseline,
        "in production": report.production,
    }
    distinct = [result.factors for result in report.combinations if not result.repeats_a_subset]
    rows = []
    for result in filter(None, [*report.combinations, report.production]):
        roles = [role for role, holder in holders.items() if holder is result]
        test = Interval.of(result.test_ranks.user_scores(report.metric))
        leading = result.factors in distinct[:LEADING_ROWS] or len(result.factors) == 1 or bool(roles)
        rows.append(TableRow(result, roles, test, report.test_difference(result, report.baseline), leading))
    return rows
