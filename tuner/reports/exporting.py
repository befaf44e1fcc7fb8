"""Writes exported files: all that is needed to compute a blend elsewhere."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from factors.files import write_text
from factors.kinds import is_built_in
from factors.kinds.column import implied_options
from tuner.reports.findings import Result
from tuner.reports.report import Report
from tuner.reports.spreadsheet import format_for, results_csv
from tuner.spec.blend import Blend, Overrides
from tuner.spec.export import RULES, ExportedWeights, TunedFor
from tuner.spec.tradeoff import TRADEOFF
from tuner.spec.weights import WeightSet, rounded
from tuner.workspace import Workspace


class Exported(NamedTuple):
    results: list[Result]
    recommended: Result
    report: Report | None = None  # unless one combination was asked for


def export_json(study: Workspace, chosen: Exported) -> dict[str, Any]:
    results, recommended, report = chosen
    file, store, factors, period = study.file, study.store, study.measured_factors, study.summary.period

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
        "factors": {name: factor.definition() for name, factor in file.all_factors.items()},
        "own_factors": _own_factors(study),
        "recommended": exported(recommended),
        "adaptive": adaptive,
        "weight_sets": [exported(result) for result in results],
    }


def export_again(
    study: Workspace,
    blend: Blend,
    overrides: Overrides,
    *,
    last_event: str | None = None,
    score: float | None = None,
) -> dict[str, Any]:
    """An export of weights that were given, whether as a file or typed.

    `last_event` replaces theirs. `score` is recorded only if they came without a test score, so that later
    checks notice a slow decline too.
    """
    file, source, given = study.file, blend.source, blend.source.chosen

    def with_options(chosen: ExportedWeights, resolved: Blend) -> dict[str, Any]:
        options = {}
        for name in sorted({*chosen.options, *resolved.factors}):
            implied = (
                {}
                if name in source.factors or name not in file.factors
                else implied_options(file.factors[name])
            )
            options[name] = {**implied, **chosen.options.get(name, {}), **overrides.get(name, {})}
        weights = rounded(chosen.weights)
        return WeightSet(weights, {n: o for n, o in options.items() if o}, chosen.coefficients).as_json()

    entry = {"factors": list(blend.weight_set.used), **with_options(given, blend), "trials": 0}
    entry |= {"tune": given.tune, "test": given.test or score, "typical_spans": blend.typical_spans}
    if blend.tradeoff:
        entry[TRADEOFF] = blend.tradeoff.model_dump()
    if given.new_users and blend.new_users:
        entry["new_users"] = with_options(given.new_users, blend.new_users)
    metric, ap_divisor = (source.metric, source.ap_divisor) if given.test else (None, None)
    tuned_for = set(TunedFor.model_fields)
    export = {
        "study": file.name,
        "metric": metric or str(file.tuned_metric),
        "ap_divisor": ap_divisor or file.ap_divisor,
        **file.split.model_dump(include=tuned_for),
        **source.model_dump(include=tuned_for - {RULES}, exclude_none=True),
        **TunedFor(rules=study.rules_for(blend)).model_dump(include={RULES}),
        "fingerprint": source.fingerprint,
        "last_event": last_event or source.last_event,
        "factors": {name: factor.definition() for name, factor in file.all_factors.items()} | source.factors,
        "own_factors": sorted({*source.own_factors, *(set(_own_factors(study)) - source.factors.keys())}),
    }
    return recommending(export, entry)


def _own_factors(study: Workspace) -> list[str]:
    return sorted(name for name, factor in study.file.all_factors.items() if not is_built_in(factor))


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
