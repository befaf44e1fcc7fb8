"""How large a table may be. The limits lie well above real use, and are checked before memory is spent."""

from pathlib import Path

from factors.errors import InputError

MAX_LINE_LENGTH = 50_000_000  # characters in a line, or in a row of several lines
MAX_COLUMNS = 10_000
MAX_EXPANSION = 200  # unpacked size over packed size; real logs reach 3 to 50
FREE_EXPANSION = 50_000_000  # bytes that any file may unpack to


def line_too_long(where: str) -> InputError:
    return InputError(
        f"{where}: the line is longer than the limit of {MAX_LINE_LENGTH:,} characters. "
        "Check that the file is a table, with a line for each row."
    )


def check_columns(where: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{where}: there are more columns than the limit of {MAX_COLUMNS:,}. "
            "Keep only those that you need, and give each event or score a row of its own."
        )


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    """Refuses a compressed file whose first `packed` bytes have given too many `unpacked` ones."""
    if unpacked > FREE_EXPANSION + MAX_EXPANSION * packed:
        raise InputError(
            f"{path}: the file unpacks to more than the limit of {MAX_EXPANSION} times its size. "
            "If its content is right, save it as text with no compression."
        )
