"""The tables of the study file that say where the data is and how to split it."""

from datetime import date
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from factors.durations import Duration
from factors.options import OneOrMore, Options
from factors.rules import RuleOptions
from factors.tables.names import columns_in, places_of
from factors.tables.options import Encoding, OptionalTable, TableOptions, Text
from factors.tables.paths import files_at

MOST_WINDOWS = 365  # for tuning, and for testing

Count = Annotated[int, Field(ge=1, strict=True)]
WindowCount = Annotated[int, Field(ge=1, le=MOST_WINDOWS, strict=True)]
SplitKind = Literal["forward", "last", "random", "time", "given", "users"]
Predict = Literal["window", "next", "together"]
CANDIDATES_SPLIT_KEYS = {
    "kind",
    "window",
    "tune_windows",
    "test_windows",
    "test_from",
    "test_to_end",
    "tune_users",
    "test_users",
    "seed",
}
Moment = Annotated[
    StrictInt | StrictFloat | StrictStr,
    BeforeValidator(lambda at: at.isoformat() if isinstance(at, date) else at),
]


class EventsOptions(TableOptions):
    """Who chose what, and when."""

    user: Text = "user"
    item: Text = "item"
    time: Text | None = None  # by default the column "time", if there is one
    ordered: bool = False
    where: Text | None = None
    keep_outliers: bool = False  # users with far more items than anyone else
    trust_times: bool = False  # also strays and bursts, which otherwise count as the oldest history

    table_name: ClassVar[str] = "events"  # in the study file

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.ordered and self.time:
            raise ValueError("ordered = true is for a file with no time column. Remove it, or remove time.")
        return self


class CandidatesOptions(EventsOptions):
    """A row for each item that a first stage offered. `user` is whatever groups one list."""

    label_column: Text = Field("label", alias="label")

    table_name = "candidates"


class AttributeOptions(OptionalTable):
    """A table with one column of IDs. Every other column is an attribute."""

    id: Text | None = None  # by default named as in the events, or "user" or "item"
    derive: dict[str, Text] = Field(default_factory=dict)
    trusted: OneOrMore[Text] = ()  # attributes that are known to be older than the held-out events


class ItemOptions(AttributeOptions):
    """Item attributes, and which items count."""

    only: Text | None = None
    only_encoding: Encoding | None = None
    fold_case: bool = False
    include_new: bool = False  # the table's items are candidates even with no event

    @model_validator(mode="after")
    def _check_new(self) -> Self:
        if self.include_new and not self.is_given:
            raise ValueError("include_new needs a table of items. Set path.")
        return self


class SplitOptions(Options):
    """Which events are held out, and whose."""

    predict: Predict = "window"
    kind: SplitKind | None = None  # by default forward if the log allows it, or else last, random or users
    window: Duration | None = None
    tune_windows: WindowCount = 1
    test_windows: WindowCount = 1
    test_from: Moment | None = None
    test_to_end: bool = False  # the test window runs on to the log's end
    n: Count = 2
    min_items: Count = 5
    at: Moment | None = None
    tune: Text | None = None
    test: Text | None = None
    targets: Text | None = None
    gain: Text | None = None
    tune_users: Count | None = None
    test_users: Count | None = None
    exclude_seen: StrictBool | Text = True  # or a condition: which events rule an item out
    exclude_current: StrictBool = False  # whether a re-click of the current item is left out
    seed: Annotated[int, Field(strict=True)] = 0

    @field_validator("exclude_seen", mode="before")
    @classmethod
    def _read_as_boolean(cls, value: object) -> object:
        """However it is spelled, true or false is no condition."""
        try:
            return TypeAdapter(bool).validate_python(value)
        except ValidationError:
            return value

    @model_validator(mode="after")
    def _check_predict(self) -> Self:
        if self.predict == "window" and self.kind == "users":
            raise ValueError(
                'kind = "users" holds out whole users, whom a "window" study can\'t know. '
                'Set predict = "next" or "together", or choose another kind.'
            )
        if self.predict != "window" and self.kind in ("last", "random"):
            raise ValueError(
                f'kind = "{self.kind}" is only for predict = "window". Remove kind, or set kind = "users".'
            )
        if self.exclude_current and self.predict != "next":
            raise ValueError('exclude_current is only for predict = "next". Set that, or remove the key.')
        if self.predict == "together" and self.exclude_seen is not True:
            raise ValueError(
                'Under predict = "together", an item is never on its own shelf. Remove exclude_seen.'
            )
        return self

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        for kind, key, example in (("time", "at", "2024-06-01"), ("given", "test", "test.csv")):
            if self.kind == kind and getattr(self, key) is None:
                raise ValueError(f'kind = "{kind}" needs {key}, such as {key} = "{example}".')
        owners = {"at": "time", "test": "given", "tune": "given", "window": "forward", "test_from": "forward"}
        owners |= {"test_to_end": "forward"} if self.test_to_end else {}
        for key in ("tune_windows", "test_windows"):
            if getattr(self, key) > 1 and self.window is None:
                raise ValueError(f'{key} needs the length of one window. Set window, such as window = "1d".')
        for key, kind in owners.items():
            if (self.kind or "forward") != kind and getattr(self, key) is not None:
                raise ValueError(f'{key} is only for kind = "{kind}". Set that kind, or remove {key}.')
        return self


class DataOptions(Options):
    """All that decides the training events and the held-out items."""

    candidates: CandidatesOptions | None = None
    events: EventsOptions = Field(default_factory=lambda known: known.get("candidates"))  # their stand-in
    users: AttributeOptions = Field(default_factory=AttributeOptions)
    items: ItemOptions = Field(default_factory=ItemOptions)
    split: SplitOptions = Field(default_factory=SplitOptions)
    rules: RuleOptions = Field(default_factory=RuleOptions)  # They change no tuning request.

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if self.candidates is None:
            if "events" not in self.model_fields_set:
                raise ValueError("events: this key is required, unless the study has [candidates].")
            return self
        for table in sorted({"events", "users", "items"} & self.model_fields_set):
            raise ValueError(f"[{table}] can't go with [candidates], whose rows hold all scores. Remove one.")
        for key in sorted(self.split.model_fields_set - CANDIDATES_SPLIT_KEYS):
            raise ValueError(f"split.{key} is for events, and this study has [candidates]. Remove it.")
        if self.split.kind not in (None, "forward", "random"):
            raise ValueError('split.kind: candidates are split "forward", by time, or at "random".')
        label = [self.candidates.label_column]
        for rule in (*self.rules.at_most, *self.rules.at_least):
            if places_of(rule, label) or columns_in(rule, label):
                raise ValueError(f'rules: "{rule}" reads the label, which is the answer. Remove that rule.')
        return self

    def held_out_files(self, folder: Path) -> list[Path]:
        names = filter(None, [self.split.tune, self.split.test])
        return [file for name in names for file in self.events.for_file(name).files(folder)]

    def input_paths(self) -> list[str]:
        """Files, folders and patterns, as the study has them."""
        others = filter(None, [self.split.tune, self.split.test, self.items.only])
        return [*self.events.path, *self.users.path, *self.items.path, *others]

    def input_files(self, folder: Path) -> list[Path]:
        return [file for path in self.input_paths() for file in files_at(path, folder)]
