"""The report's table as a DataFrame."""

from typing import Any

from factors.tables.frames import as_frame
from tuner.reports.report import Report
from tuner.reports.spreadsheet import settings_columns
from tuner.spec.export import WEIGHT_PREFIX


def report_frame(report: Report) -> Any:
    rows = []
    for result in report.results:
        gain = report.test_difference(result, report.baseline)
        rows.append(
            {
                "combination": result.label,
                "recommended": result is report.recommended,
                "tune": result.tune,
                "test": result.test,
                "gain": gain.mean,
                "gain_low": gain.low,
                "gain_high": gain.high,
                "trials": result.trials,
                **{WEIGHT_PREFIX + single.label: 0.0 for single in report.singles},
                **settings_columns(result.weight_set),
            }
        )
    return as_frame(rows)
