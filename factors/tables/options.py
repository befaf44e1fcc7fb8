"""The keys that say how to read a table."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from factors.files import same_file
from factors.options import OneOrMore, Options
from factors.tables.paths import files_at


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f'unknown encoding "{encoding}". Try "utf-8", "utf-16" or "cp1252".') from None
    return encoding


def is_frame(data: object) -> bool:
    """Whether it is a pandas, Polars or Arrow table, without importing any of them."""
    return hasattr(data, "shape") and hasattr(data, "columns")


def _checked_frame(data: Any) -> Any:
    if data is not None and not is_frame(data):
        raise ValueError(
            f"give a pandas, Polars or Arrow table, not a {type(data).__name__}. A file goes in path."
        )
    return data


Frame = Annotated[Any, AfterValidator(_checked_frame), Field(exclude=True, repr=False)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Text = Annotated[str, Field(min_length=1)]


class FileForm(Options):
    """The keys that say how to read a table, wherever its rows come from."""

    columns: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    delimiter: str | None = None
    quoted: bool = True  # false: a double quote is a character like any other
    skip_ragged: bool = False  # true: rows with too few or too many cells are left out, and counted
    encoding: Encoding | None = None
    decimal: Literal[".", ","] | None = None
    time_format: Text | None = None
    query: Text | None = None  # a SELECT on the table `rows`, which reshapes it before anything else

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (
            not 1 <= len(delimiter.encode()) <= 4 or set(delimiter) & set('"\r\n\0')
        ):
            raise ValueError('give one to four characters, such as ";" or "::", and no quote or line end.')
        return delimiter

    def for_file(self, path: str) -> "TableOptions":
        """Another file that is read with these keys."""
        return TableOptions(path=(path,), **self._form_keys())

    def for_frame(self, data: Any) -> "TableOptions":
        """A frame that is read with these keys."""
        return TableOptions(data=data, **self._form_keys())

    def _form_keys(self) -> dict[str, Any]:
        return self.model_dump(include=set(FileForm.model_fields), exclude_unset=True)


class OptionalTable(FileForm):
    """A table that a study may leave out. Its rows are in files, folders and patterns, or in a frame."""

    path: OneOrMore[Text] = ()
    data: Frame = None

    @model_validator(mode="after")
    def _refuse_two_sources(self) -> Self:
        if self.path and self.data is not None:
            raise ValueError("path and data are both set. Remove one.")
        return self

    @property
    def is_given(self) -> bool:
        return bool(self.path) or self.data is not None

    @property
    def label(self) -> str:
        """The table, as messages name it."""
        return ", ".join(self.path) or "the frame"

    def files(self, folder: Path) -> list[Path]:
        """The files that are read, in order; none for a frame. A missing one is listed too."""
        return list(dict.fromkeys(file for path in self.path for file in files_at(path, folder)))

    def has_same_rows(self, other: "OptionalTable", folder: Path) -> bool:
        """Whether both name the same files, or hold the same frame."""
        ours, theirs = self.files(folder), other.files(folder)
        same_files = len(ours) == len(theirs) and all(map(same_file, sorted(ours), sorted(theirs)))
        return self.is_given and self.data is other.data and same_files


class TableOptions(OptionalTable):
    """A table that must be there."""

    @model_validator(mode="after")
    def _require_source(self) -> Self:
        if not self.is_given:
            raise ValueError('path is missing. Name the file, as in path = "events.csv".')
        return self
