"""Writes exported files: all that is needed to compute a blend elsewhere."""

import json
from collections.abc import Mapping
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
        "format": format_for(recommended, study.tuned_for),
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


def write_export(path: Path, export: Mapping[str, Any], chosen: Exported) -> None:
    results, recommended, _ = chosen
    if path.suffix.lower() == ".csv":
        rows = results if recommended in results else [*results, recommended]
        spans = [entry["typical_spans"] for entry in (*export["weight_sets"], export["recommended"])]
        write_text(
            path,
            results_csv(
                rows, recommended, export["metric"], TunedFor.model_validate(export), spans[: len(rows)]
            ),
        )
    else:
        write_text(path, json.dumps(export, indent=2) + "\n")
