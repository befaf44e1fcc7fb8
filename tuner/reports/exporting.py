"""Writes exported files: all that is needed to compute a blend elsewhere."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from factors.files import write_text
from tuner.reports.findings import Result
from tuner.reports.report import Report
from tuner.reports.spreadsheet import format_for, results_csv
from tuner.spec.export import TunedFor
from tuner.workspace import Workspace


class Exported(NamedTuple):
    results: list[Result]
    recommended: Result
    report: Report | None = None  # unless one combination was asked for


def export_json(study: Workspace, chosen: Exported) -> dict[str, Any]:
    results, recommended, report = chosen
    file, store, factors, period = study.file, study.store, study.factors, study.summary.period

    def exported(result: Result) -> dict[str, Any]:
        options = result.weight_set.options
        spans = {name: store.typical_span(factors[name], options.get(name, {})) for name in result.factors}
        return result.as_exported() | {
            "typical_spans": {n: span for n, span in spans.items() if span is not None}
        }

    adaptive = None
    if report and report.adaptive and (about := report.adaptive_as_json()):
        adaptive = about | exported(report.adaptive)
    return {
        "format": format_for(recommended.as_json(), study.tuned_for),
        "study": file.name,
        "metric": str(file.tuned_metric),
        "ap_divisor": file.ap_divisor,
        **study.tuned_for.model_dump(),
        "fingerprint": store.folds.fingerprint,
        "last_event": period and period[1],
        "factors": {name: factor.definition() for name, factor in file.factors.items()},
        "recommended": exported(recommended),
        "adaptive": adaptive,
        "weight_sets": [exported(result) for result in results],
    }


def recommending(export: Mapping[str, Any], entry: Mapping[str, Any]) -> dict[str, Any]:
    """The export with only this weight set."""
    return {
        **export,
        "format": format_for(entry, TunedFor.model_validate(export)),
        "recommended": entry,
        "adaptive": None,
        "weight_sets": [entry],
    }


def write_export(path: Path, export: Mapping[str, Any]) -> None:
    if path.suffix.lower() == ".csv":
        write_text(path, export_csv(export, export["weight_sets"]))
    else:
        write_text(path, json.dumps(export, indent=2) + "\n")


def export_csv(export: Mapping[str, Any], entries: Sequence[Mapping[str, Any]]) -> str:
    """Some of an export's weight sets, and the one that it recommends."""
    return results_csv(entries, export["recommended"], export["metric"], TunedFor.model_validate(export))
