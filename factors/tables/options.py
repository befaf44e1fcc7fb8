"""The keys that say how to read a table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from factors.options import Options


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f'unknown encoding "{encoding}". Try "utf-8", "utf-16" or "cp1252".') from None
    return encoding


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Text = Annotated[str, Field(min_length=1)]


class FileForm(Options):
    """How to read a table, for when the file doesn't tell."""

    columns: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    delimiter: str | None = None
    quoted: bool = True  # false: a double quote is a character like any other
    encoding: Encoding | None = None
    decimal: Literal[".", ","] | None = None
    time_format: Text | None = None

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
        return TableOptions(path=path, **self.model_dump(include=set(FileForm.model_fields)))


class TableOptions(FileForm):
    """Delimited text (also gzipped) or Parquet."""

    path: Text
