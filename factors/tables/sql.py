"""DuckDB connections, and users' text in SQL."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from factors.errors import InputError


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that loads no extensions, leaves no files and reads times as UTC."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return connection


def prepare_for_columns(connection: duckdb.DuckDBPyConnection, columns: int) -> None:
    """Turns off, until `seal`, a step of planning that takes quadratic time in a wide table's columns."""
    if columns > 200:
        connection.execute("SET disabled_optimizers = 'common_subexpressions'")


def seal(connection: duckdb.DuckDBPyConnection) -> None:
    """From here on no SQL can reach a file or the network, or undo this."""
    connection.execute("RESET disabled_optimizers")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def raise_as_builtin(error: BaseException | None) -> None:
    """DuckDB has its own errors for Ctrl-C during a query and for a lack of memory."""
    if isinstance(error, duckdb.OutOfMemoryException):
        raise MemoryError from None
    if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
        raise KeyboardInterrupt from None
    if type(error) is duckdb.Error and "\nKeyboardInterrupt" in str(error):  # while it called Python for text
        raise KeyboardInterrupt from None


@contextmanager
def explained(where: str, advice: str) -> Iterator[None]:
    """Turns DuckDB's complaint about the input into a message."""
    try:
        yield
    except duckdb.Error as error:
        raise_as_builtin(error)
        raise InputError(f"{where}: {reason(error)}. {advice}.") from None


def literal(text: str) -> str:
    """Text as a SQL string."""
    return "'" + text.replace("'", "''") + "'"


def only_file(path: Path) -> str:
    """Arguments for DuckDB's readers, which would find a pattern in a name and columns in a folder's."""
    return f"{file_list([path])}, hive_partitioning = false"


def file_list(paths: Sequence[Path]) -> str:
    """A SQL list of patterns, each of which matches just one of the files."""
    return f"[{', '.join(literal(glob.escape(str(path.absolute()))) for path in paths)}]"


def identifier(name: str) -> str:
    """A name in SQL's double quotes."""
    return '"' + name.replace('"', '""') + '"'


def trimmed(text: str) -> str:
    """SQL for text without the spaces around it, NULL if nothing is left."""
    return f"nullif(trim({text}), '')"


def as_text(cell: str, sql_type: str) -> str:
    """SQL for a cell as text. Parquet's 17850.0 is the number that a text file writes as 17850."""
    if sql_type == "JSON":
        values = f"array_to_string(json_extract_string({cell}, '$[*]'), '|')"
        return trimmed(f"if(starts_with({cell}, '['), {values}, json_extract_string({cell}, '$'))")
    if sql_type.endswith("[]"):
        return f"nullif(array_to_string({cell}, '|'), '')"
    if sql_type.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
        return rf"regexp_replace({cell}::VARCHAR, '\.0+$', '')"
    return f"{cell}::VARCHAR"


def reason(error: duckdb.Error) -> str:
    """The first line of DuckDB's message, without the name of its class."""
    return re.sub(r"^[\w ]+ Error: ", "", str(error).partition("\n")[0]).rstrip(".! ")
