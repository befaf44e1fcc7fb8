"""What an exported file holds, and how it is read back."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from factors.durations import Duration
from factors.errors import InputError
from factors.events.options import Predict
from factors.factor import OptionValue
from factors.kinds import LATER_KINDS
from factors.rules import RuleOptions
from factors.tables.decoding import read_settings
from factors.tables.options import TableOptions
from tuner.adaptive.coefficients import Coefficients
from tuner.spec.metric import Divisor
from tuner.spec.study_file import explained
from tuner.spec.tradeoff import TRADEOFF, TradeoffOptions

# These are formats of CSV and JSON alike, and a report's CSV can be read back like an export. A file has the
# lowest that can hold it, so that an older version refuses only what it would misapply.
PLAIN_FORMAT, ADAPTIVE_FORMAT, EXPORT_FORMAT = 1, 2, 3  # The last is for rules, a trade-off or `predict`.
RULES = "rules"  # the key, and the column that has them as JSON
COEFFICIENTS = "coefficients"  # the column with an adaptive blend's coefficients, as JSON
WEIGHT_PREFIX, OPTION_PREFIX, SPAN_PREFIX = "weight.", "option.", "span."
RECOMMENDED = "recommended"  # the column that marks a row
NEW_USERS = "new_users"  # the column that names their factor, and the prefix of those with its options


class ExportedWeights(BaseModel):
    weights: dict[str, float]
    options: dict[str, dict[str, OptionValue]] = Field(default_factory=dict)
    typical_spans: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = Field(default_factory=dict)
    new_users: "ExportedWeights | None" = None  # the blend for users with no history
    coefficients: Coefficients | None = None
    tradeoff: TradeoffOptions | None = None  # the one that they make
    tune: float | None = None
    test: float | None = None


class TunedFor(BaseModel):
    """The rules and the keys of [split] that say how to serve the weights. None where a file doesn't say."""

    exclude_seen: bool | str | None = Field(None, union_mode="left_to_right")
    exclude_current: bool | None = None
    predict: Predict | None = None
    window: Duration | None = None
    rules: RuleOptions | None = None

    @model_serializer(mode="wrap")
    def _without_empty_rules(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key != RULES or self.rules}


class Export(TunedFor):
    """The parts of an export that are read back. A CSV has no definitions, so the study's own apply."""

    metric: str | None = None
    ap_divisor: Divisor | None = None
    fingerprint: str | None = None
    last_event: Annotated[str, AfterValidator(lambda text: datetime.fromisoformat(text) and text)] | None = (
        None
    )
    factors: dict[str, dict[str, Any]] = Field(default_factory=dict)
    own_factors: list[str] = Field(default_factory=list)  # those of the user's own kinds
    weight_sets: list[ExportedWeights] = Field(min_length=1)
    recommended: ExportedWeights | None = None

    @property
    def chosen(self) -> ExportedWeights:
        """The weight set that commands use."""
        return self.recommended or self.weight_sets[0]


def read_export(path: Path) -> Export:
    content = _read_csv(path) if path.suffix.lower() == ".csv" else _parsed(read_settings(path), str(path))
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int | float):
        raise InputError(f"{path}: this has no format number. Give a file that `tuner export` wrote.")
    if version > EXPORT_FORMAT:
        raise InputError(
            f"{path} has format {version}, and this dyadic-tuner reads up to {EXPORT_FORMAT}. Upgrade it."
        )
    with explained(str(path)):
        export = Export.model_validate(content)
    if "predict" not in content:  # So it is from version 0.2, which had none of the later kinds built in.
        export.own_factors += [
            name for name, f in export.factors.items() if str(f.get("kind")) in LATER_KINDS
        ]
    return export


def typed_value(text: str) -> OptionValue:
    """Reads an option's value as a number if it is one, and otherwise as text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, int | float | str) else text


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(
            f"{where}: not valid JSON: {error}. Give a file that `tuner export` wrote."
        ) from None
    except RecursionError:
        raise InputError(
            f"{where}: the JSON is nested too deeply. Give a file that `tuner export` wrote."
        ) from None


def _read_csv(path: Path) -> Mapping[str, Any]:
    """Reads the row that is marked as recommended, or else the first, in the form of a JSON export."""
    from factors.tables.reading import read_table

    with read_table(TableOptions(path=(path.name,)), path.parent, "", ["combination", "format"]) as table:
        columns = {name: table.text(n) for n, name in enumerate(table.names)}
        mark = next((cell for name, cell in columns.items() if name.lower() == RECOMMENDED), "''")
        is_marked = f"lower(trim({mark})) NOT IN ('', 'no')"
        marked, row = table.row(f"count(*) FILTER ({is_marked}), min(rowid) FILTER ({is_marked})")
        if marked > 1:
            raise InputError(
                f'{path}: {marked} rows are marked in the column "{RECOMMENDED}". Mark only one.'
            )
        cells = table.row(
            ", ".join(f"any_value({cell}) FILTER (rowid = {row or 0})" for cell in columns.values())
        )
        # Letter case counts only in the names of factors and options, which follow a dot.
        headers = [name if "." in name else name.lower() for name in columns]
        chosen = dict(zip(headers, cells, strict=True))

    def values(prefix: str) -> dict[str, OptionValue]:
        return {
            name[len(prefix) :]: _cell_value(cell, f"{path}, column {name}")
            for name, cell in chosen.items()
            if cell and name.lower().startswith(prefix)
        }

    options: dict[str, dict[str, OptionValue]] = {}
    for label, value in values(OPTION_PREFIX).items():
        name, _, option = label.partition(".")
        options.setdefault(name, {})[option] = value
    weight_set: dict[str, Any] = {
        "weights": values(WEIGHT_PREFIX),
        "options": options,
        "typical_spans": values(SPAN_PREFIX),
    }
    if name := (chosen.get(NEW_USERS) or "").removeprefix("'"):
        weight_set |= {"new_users": {"weights": {name: 1}, "options": {name: values(f"{NEW_USERS}.")}}}
    for key in (COEFFICIENTS, TRADEOFF):
        if cell := chosen.get(key):
            weight_set[key] = _parsed(cell, f"{path}, column {key}")
    for key in ("tune", "test"):
        score = typed_value((chosen.get(key) or "").replace(",", "."))
        weight_set[key] = None if isinstance(score, str) else score
    tuned_for = {
        key: chosen[key].removeprefix("'") for key in (*TunedFor.model_fields, "metric") if chosen.get(key)
    }
    if cell := tuned_for.get(RULES):
        tuned_for[RULES] = _parsed(cell, f"{path}, column {RULES}")
    return {"format": values("format").get(""), **tuned_for, "weight_sets": [weight_set]}


def _cell_value(cell: str, where: str) -> OptionValue:
    """Reads a cell, in which a spreadsheet may have saved a decimal comma or grouped thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3}|\.\d\d0)", cell):
        raise InputError(f'{where}: "{cell}" may have decimals or thousands. Write it as 2000 or 2.5.')
    number = typed_value(cell.replace(",", "."))
    return cell.removeprefix("'") if isinstance(number, str) else number
