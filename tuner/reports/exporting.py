"""Writes exported files: all that is needed to compute a blend elsewhere."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from factors.files import write_text
from tuner.reports.report import Result
from tuner.reports.spreadsheet import results_csv
from tuner.spec.export import EXPORT_FORMAT
from tuner.workspace import Workspace


def export_json(study: Workspace, results: Sequence[Result], recommended: Result) -> dict[str, Any]:
    file, store, factors, period = study.file, study.store, study.factors, study.summary.period

    def exported(result: Result) -> dict[str, Any]:
        options = result.weight_set.options
        spans = {name: store.typical_span(factors[name], options.get(name, {})) for name in result.factors}
        return result.as_exported() | {
            "typical_spans": {n: span for n, span in spans.items() if span is not None}
        }

    return {
        "format": EXPORT_FORMAT,
        "study": file.name,
        "metric": str(file.tuned_metric),
        "ap_divisor": file.ap_divisor,
        "exclude_seen": file.split.exclude_seen,
        "fingerprint": store.split.fingerprint,
        "last_event": period and period[1],
        "factors": {name: factor.definition() for name, factor in file.factors.items()},
        "recommended": exported(recommended),
        "weight_sets": [exported(result) for result in results],
    }


def write_export(
    path: Path, export: Mapping[str, Any], results: Sequence[Result], recommended: Result
) -> None:
    if path.suffix.lower() == ".csv":
        rows = results if recommended in results else [*results, recommended]
        spans = [entry["typical_spans"] for entry in (*export["weight_sets"], export["recommended"])]
        write_text(path, results_csv(rows, recommended, export["metric"], spans[: len(rows)]))
    else:
        write_text(path, json.dumps(export, indent=2) + "\n")
