"""The report as one HTML file that opens offline."""

from dataclasses import replace
from datetime import date
from itertools import cycle

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from tuner.evaluation.measuring import LEAST_DEPTH, Measurer
from tuner.reports.html.charts import progress_chart, size_chart, staleness_chart, sweep_chart, windows_chart
from tuner.reports.html.diagnostics import TOLERATED_LOSS, history_groups, sweeps
from tuner.reports.html.omissions import omissions
from tuner.reports.html.rendering import render
from tuner.reports.html.tradeoff import tradeoff_chart, tradeoff_texts
from tuner.reports.report import Report
from tuner.reports.rows import LEAST_WEIGHT, table_rows
from tuner.reports.sentences import metric_in_words, shares_in_words, unused_in_words
from tuner.search.standings import Standings
from tuner.spec.metric import METRICS, Metric
from tuner.spec.study_file import StudyFile
from tuner.spec.weights import WeightSet

# Most are Paul Tol's, which colour-blind readers can tell apart. All show on white and on a dark page.
COLOURS = [
    *("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#33bbee"),
    *("#999933", "#7766dd", "#ee3377", "#aa7744", "#55aa44", "#cc99cc"),
]
SHORT_LIST = 10  # the k of the metrics shown beside the tuned one


def report_html(report: Report, standings: Standings, measurer: Measurer) -> str:
    # The factors in use come first, so that they don't share a colour where there are too few.
    colours = dict(
        zip(dict.fromkeys([*report.recommended.weight_set.used, *measurer.factors]), cycle(COLOURS))
    )
    omitted = omissions(report, measurer)
    swept = sweeps(report, measurer, [omission.factor for omission in omitted if omission.advice == "keep"])
    compared = [row for row in table_rows(report) if row.roles]
    charts = {
        "sweeps": sweep_chart(report, swept, colours),
        "tradeoff": tradeoff_chart(report),
        "sizes": size_chart(report, colours),
        "staleness": staleness_chart(report),
        "windows": windows_chart(report, colours),
        "progress": progress_chart(report, standings),
    }
    return render(
        "report.html.jinja",
        report,
        today=date.today().isoformat(),
        meaning=metric_in_words(report.metric, report.noun),
        settings=_settings(standings.file, report.recommended.weight_set),
        least_weight=LEAST_WEIGHT,
        unused=unused_in_words(report),
        compared=compared,
        metrics=_shown_metrics(report),
        short_list=SHORT_LIST,
        coverage=measurer.coverage([row.result.weight_set for row in compared], SHORT_LIST),
        omissions=omitted,
        sweeps=swept,
        tolerated_loss=TOLERATED_LOSS,
        history=history_groups(report),
        shares_in_words=shares_in_words(report),
        charts={name: chart for name, chart in charts.items() if chart["data"]},
        tradeoff=tradeoff_texts(report),
        colours=colours,
        plotly=Markup(get_plotlyjs()),
    )


def _shown_metrics(report: Report) -> list[Metric]:
    """The tuned metric comes first. Lists that keep rules were made at its length, and hold for no other."""
    tuned = report.metric
    if report.rules:
        others = [replace(tuned, kind=kind) for kind in METRICS]
    else:
        others = [replace(tuned, kind=kind, k=SHORT_LIST) for kind in METRICS]
        others.append(replace(tuned, kind="recall", k=LEAST_DEPTH))
    return list(dict.fromkeys([tuned, *others]))


def _settings(file: StudyFile, weight_set: WeightSet) -> dict[str, dict[str, str]]:
    """Each factor's options as the study file gives them, with the value chosen from each list."""
    settings = {}
    for name in sorted(weight_set.used, key=lambda name: -weight_set.weights[name]):
        factor = file.all_factors[name]
        given = {"kind": factor.kind} | factor.model_dump(
            mode="json", exclude_defaults=True, exclude_none=True
        )
        settings[name] = {
            option: _as_text(value) for option, value in (given | weight_set.options.get(name, {})).items()
        }
    return settings


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return str(value) if str(value).strip() else f'"{value}"'
