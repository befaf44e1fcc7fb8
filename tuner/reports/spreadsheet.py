"""Results as CSV, one row for each weight set."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from factors.factor import OptionValue
from factors.formulas import guarded_setting
from tuner.reports.findings import ADAPTIVE_LABEL
from tuner.spec.export import (
    ADAPTIVE_FORMAT,
    COEFFICIENTS,
    EXPORT_FORMAT,
    NEW_USERS,
    OPTION_PREFIX,
    PLAIN_FORMAT,
    RECOMMENDED,
    RULES,
    SPAN_PREFIX,
    WEIGHT_PREFIX,
    TunedFor,
)
from tuner.spec.tradeoff import TRADEOFF
from tuner.spec.weights import WeightSet


def results_csv(
    entries: Sequence[Mapping[str, Any]],
    recommended: Mapping[str, Any],
    metric: str,
    tuned_for: TunedFor,
) -> str:
    """The file's text, from weight sets as an export has them. `tuner.spec.export` reads it back."""
    rows = []
    for entry in entries if recommended in entries else [*entries, recommended]:
        label = ADAPTIVE_LABEL if COEFFICIENTS in entry else " + ".join(entry["factors"])
        row = {"combination": label, "metric": metric, "tune": entry["tune"], "test": entry["test"]}
        row |= {"trials": entry["trials"], "format": format_for(recommended, tuned_for)}
        row |= {RECOMMENDED: "yes" if entry == recommended else ""}
        row |= settings_columns(WeightSet(entry["weights"], entry["options"]))
        row |= {SPAN_PREFIX + name: span for name, span in entry.get("typical_spans", {}).items()}
        if fallback := entry.get(NEW_USERS):
            (name,) = WeightSet(fallback["weights"]).support
            choices = fallback["options"].get(name, {})
            row |= {NEW_USERS: name} | {f"{NEW_USERS}.{option}": value for option, value in choices.items()}
        row |= tuned_for.model_dump()
        if RULES in row:
            row[RULES] = json.dumps(row[RULES])
        row |= {key: json.dumps(entry[key]) for key in (TRADEOFF, COEFFICIENTS) if key in entry}
        rows.append({column: _cell(value) for column, value in row.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def format_for(recommended: Mapping[str, Any], tuned_for: TunedFor) -> int:
    """The lowest version of the export format that can hold the recommendation."""
    if tuned_for.predict != "window" or tuned_for.rules or TRADEOFF in recommended:
        return EXPORT_FORMAT
    return ADAPTIVE_FORMAT if COEFFICIENTS in recommended else PLAIN_FORMAT


def settings_columns(weight_set: WeightSet) -> dict[str, OptionValue]:
    """A column for each weight and for each chosen option."""
    columns: dict[str, OptionValue] = {WEIGHT_PREFIX + name: w for name, w in weight_set.weights.items()}
    for name, choices in weight_set.options.items():
        columns |= {f"{OPTION_PREFIX}{name}.{option}": value for option, value in choices.items()}
    return columns


def _cell(value: object) -> object:
    return guarded_setting(value) if isinstance(value, str) else value
