"""The SQL function gender(name), from the optional gender-guesser package."""

import re
from functools import cache
from typing import Any

from duckdb import DuckDBPyConnection, sqltype

from factors.errors import missing_extra

GENDERS = {"male": "male", "mostly_male": "male", "female": "female", "mostly_female": "female"}


def add_gender_if_used(connection: DuckDBPyConnection, sql: str, key: str) -> None:
    if not re.search(r"\bgender\s*\(", sql, re.IGNORECASE):
        return
    try:
        detector = _detector()
    except ImportError:
        raise missing_extra(f"{key}: gender()", "gender-guesser", "gender-guesser") from None

    def gender(name: str) -> str:
        return GENDERS.get(detector.get_gender(name), "unisex")

    connection.create_function("gender", gender, [sqltype("VARCHAR")], sqltype("VARCHAR"))


@cache
def _detector() -> Any:
    from gender_guesser.detector import Detector

    return Detector(case_sensitive=False)
