"""The report's table as a DataFrame."""

from importlib import import_module
from typing import Any

from factors.errors import TunerError
from tuner.reports.report import Report
from tuner.reports.spreadsheet import settings_columns
from tuner.spec.export import WEIGHT_PREFIX


def report_frame(report: Report) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise TunerError(
            "to_frame() needs pandas: pip install pandas. Without it, use as_json()['combinations']."
        ) from None
    rows = []
    for result in report.combinations:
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
    return pandas.DataFrame(rows)
