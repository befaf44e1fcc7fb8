"""Results as CSV, one row for each weight set."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from factors.factor import OptionValue
from factors.formulas import guarded_setting
from tuner.reports.findings import Result
from tuner.spec.export import (
    ADAPTIVE_FORMAT,
    COEFFICIENTS,
    EXPORT_FORMAT,
    NEW_USERS,
    OPTION_PREFIX,
    PLAIN_FORMAT,
    RECOMMENDED,
    SPAN_PREFIX,
    WEIGHT_PREFIX,
    TunedFor,
)
from tuner.spec.weights import WeightSet


def results_csv(
    results: Sequence[Result],
    recommended: Result,
    metric: str,
    tuned_for: TunedFor,
    typical_spans: Sequence[Mapping[str, float]] = (),
) -> str:
    """The file's text. `tuner.spec.export` reads it back like an export."""
    rows = []
    for result, spans in zip_longest(results, typical_spans):
        row = {"combination": result.label, "metric": metric, "tune": result.tune, "test": result.test}
        row |= {"trials": result.trials, "format": format_for(recommended, tuned_for)}
        row |= {RECOMMENDED: "yes" if result == recommended else ""}
        row |= settings_columns(result.weight_set)
        row |= {SPAN_PREFIX + name: span for name, span in (spans or {}).items()}
        if fallback := result.new_users:
            (name,) = fallback.support
            choices = fallback.options.get(name, {})
            row |= {NEW_USERS: name} | {f"{NEW_USERS}.{option}": value for option, value in choices.items()}
        row |= tuned_for.model_dump()
        if adaptive := result.weight_set.adaptive:
            row[COEFFICIENTS] = json.dumps(adaptive.model_dump(mode="json"))
        rows.append({column: _cell(value) for column, value in row.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def format_for(recommended: Result, tuned_for: TunedFor) -> int:
    """The lowest version of the export format that can hold the recommendation."""
    if tuned_for.predict != "window":
        return EXPORT_FORMAT
    return ADAPTIVE_FORMAT if recommended.weight_set.adaptive else PLAIN_FORMAT


def settings_columns(weight_set: WeightSet) -> dict[str, OptionValue]:
    """A column for each weight and for each chosen option."""
    columns: dict[str, OptionValue] = {WEIGHT_PREFIX + name: w for name, w in weight_set.weights.items()}
    for name, choices in weight_set.options.items():
        columns |= {f"{OPTION_PREFIX}{name}.{option}": value for option, value in choices.items()}
    return columns


def _cell(value: object) -> object:
    return guarded_setting(value) if isinstance(value, str) else value
