"""Data frames, as tables and as results. Only the library that the user's own frame comes from is needed."""

import json
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from factors.errors import TunerError


@dataclass(frozen=True)
class ScannableFrame:
    """A frame as DuckDB reads it without changing a value."""

    data: Any
    names: list[str]
    json_columns: frozenset[int] = frozenset()  # whose dicts and lists were written as JSON text
    with_floats: frozenset[str] = frozenset()  # the names of columns whose floats were written as text


class _ArrowStream:
    """Shows DuckDB only Arrow's C interface. If it saw a Polars frame, it would import pyarrow."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


def scannable(frame: Any) -> ScannableFrame:
    """A pandas, Polars or Arrow frame. The user's own is not changed."""
    if hasattr(frame, "reset_index"):
        return _scannable_pandas(frame)
    if hasattr(frame, "column_names"):
        numbered = frame.rename_columns([f"c{n}" for n in range(frame.num_columns)])
        return ScannableFrame(_ArrowStream(numbered), frame.column_names)
    return ScannableFrame(_ArrowStream(frame), list(frame.columns))


def with_index_as_columns(frame: Any) -> Any:
    """The named levels of a pandas index count as columns. Other frames have no index."""
    if not hasattr(frame, "reset_index"):
        return frame
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _scannable_pandas(frame: Any) -> ScannableFrame:
    """DuckDB types a column of objects from a sample and casts the rest, so each gets one type here."""
    pandas = import_module("pandas")
    frame = with_index_as_columns(frame).copy(deep=False)
    names, json_columns, with_floats = list(map(str, frame.columns)), set(), set()
    frame.columns = [f"c{n}" for n in range(len(names))]
    for n, name in enumerate(frame.columns):
        column = frame[name]
        if column.dtype == "category" and column.cat.categories.inferred_type != "string":
            column = frame[name] = column.astype(object)
        if getattr(column.dtype, "tz", None):  # DuckDB would cut these to microseconds
            frame[name] = column.dt.tz_convert(None)
        if column.dtype != object:
            continue
        held = pandas.api.types.infer_dtype(column.dropna())
        if held in ("floating", "mixed-integer-float"):
            frame[name] = column.to_numpy(float, na_value=np.nan)
        elif held not in ("string", "boolean", "empty"):
            is_nested = any(isinstance(cell, dict | list | tuple | np.ndarray) for cell in column)
            write = _as_json if is_nested else _as_text
            cells = [
                None if empty else write(cell) for cell, empty in zip(column, column.isna(), strict=True)
            ]
            frame[name] = pandas.Series(cells, frame.index, object)
            if is_nested:
                json_columns.add(n)
            elif any(isinstance(cell, float) for cell in column.dropna()):
                with_floats.add(names[n])
    return ScannableFrame(frame, names, frozenset(json_columns), frozenset(with_floats))


def _as_text(cell: object) -> str:
    """What a text file would have for the cell."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    whole, point, fraction = str(cell).partition(".")
    return whole if point and not fraction.strip("0") else str(cell)  # the number 17850.0 is the ID 17850


def _as_json(cell: object) -> str:
    def plain_value(value: object) -> object:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return json.dumps(cell, default=plain_value, ensure_ascii=False, separators=(",", ":"))


def as_frame(columns_or_rows: Any) -> Any:
    """A result as a pandas frame."""
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise TunerError(
            "A result as a frame needs pandas: pip install pandas. Or write it to a file."
        ) from None
    return pandas.DataFrame(columns_or_rows)
