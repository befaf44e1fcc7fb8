"""The tables of the study file that say where the data is and how to split it."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    StrictFloat,
    StrictInt,
    StrictStr,
    field_validator,
    model_validator,
)

from factors.options import Options
from factors.tables.options import Encoding, OptionalTable, TableOptions, Text

Count = Annotated[int, Field(ge=1, strict=True)]
SplitKind = Literal["last", "random", "time", "given"]


class EventsOptions(TableOptions):
    """Who chose what, and when."""

    user: Text = "user"
    item: Text = "item"
    time: Text | None = None  # by default the column "time", if there is one
    ordered: bool = False
    where: Text | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.ordered and self.time:
            raise ValueError("ordered = true is for a file with no time column. Remove it, or remove time.")
        return self


class AttributeOptions(OptionalTable):
    """A table with one column of IDs. Every other column is an attribute."""

    id: Text | None = None  # by default named as in the events, or "user" or "item"
    derive: dict[str, Text] = Field(default_factory=dict)


class ItemOptions(AttributeOptions):
    """Item attributes, and which items count."""

    only: Text | None = None
    only_encoding: Encoding | None = None
    fold_case: bool = False


class SplitOptions(Options):
    """Which events are held out, and whose."""

    kind: SplitKind | None = None  # by default last, or random when the log has no time order
    n: Count = 2
    min_items: Count = 5
    at: StrictInt | StrictFloat | StrictStr | None = None
    test: Text | None = None
    targets: Text | None = None
    tune_users: Count | None = None
    test_users: Count | None = None
    exclude_seen: bool = True
    seed: Annotated[int, Field(strict=True)] = 0

    @field_validator("at", mode="before")
    @classmethod
    def _accept_toml_dates(cls, at: object) -> object:
        return at.isoformat() if isinstance(at, date) else at

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        for kind, key, example in (("time", "at", "2024-06-01"), ("given", "test", "test.csv")):
            if self.kind == kind and getattr(self, key) is None:
                raise ValueError(f'kind = "{kind}" needs {key}, such as {key} = "{example}".')
            if self.kind != kind and getattr(self, key) is not None:
                raise ValueError(f'{key} is only for kind = "{kind}". Set that kind, or remove {key}.')
        return self


class DataOptions(Options):
    """All that decides the training events and the held-out items."""

    events: EventsOptions
    users: AttributeOptions = Field(default_factory=AttributeOptions)
    items: ItemOptions = Field(default_factory=ItemOptions)
    split: SplitOptions = Field(default_factory=SplitOptions)
