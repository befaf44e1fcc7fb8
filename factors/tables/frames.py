"""Results as data frames. pandas is needed only by those who ask for one."""

from importlib import import_module
from typing import Any

from factors.errors import TunerError


def as_frame(columns_or_rows: Any) -> Any:
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise TunerError(
            "A result as a frame needs pandas: pip install pandas. Or write it to a file."
        ) from None
    return pandas.DataFrame(columns_or_rows)
