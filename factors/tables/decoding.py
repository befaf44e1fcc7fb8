"""Bytes to text: gzip, encodings and line ends."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from factors.errors import InputError

# One-byte code pages can't be told apart from a few accented names, so the others must be asked for.
NARROW = ["utf_8", "cp1252"]
WIDE = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]  # for text with zero bytes
# Windows-1252 reads nearly any bytes. A run of accents, or UTF-8's "Ã©", makes that reading doubtful.
DOUBTFUL = re.compile(rb"[\x80-\xff]{4}|[\xc0-\xff]{3}|\xc3[\x80-\xbf]")
CHUNK = 1 << 20


def decode(path: Path, encoding: str | None = None, key: str | None = None) -> str:
    """The text of a small file. `key` is the study file's key that sets its encoding, if it has one."""
    with open_text(path, encoding or detect_encoding(path, key), key) as text:
        return text.read()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, through gzip if its content is gzipped."""
    try:
        if path.is_fifo():  # every file is read more than once
            raise InputError(f"{path}: this is a pipe. Save its content to a file, and name that.")
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check its name and folder.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}. Name a file that you may read.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip file is damaged or cut short. Copy it again.") from None


@contextmanager
def open_text(path: Path, encoding: str, key: str | None) -> Iterator[IO[str]]:
    """Opens a file as text, with no byte-order mark and every line end as a line feed."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeError:
        raise InputError(f"{_undecodable(path, encoding)}: not {encoding} text. {_mend(key)}") from None


def detect_encoding(path: Path, key: str | None) -> str:
    sample = _telling_sample(path)
    if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: this is a workbook or a zip archive. Save the table as CSV, or unzip it.")
    encodings = WIDE if b"\0" in sample else NARROW
    matches = from_bytes(sample, cp_isolation=encodings, threshold=inf, preemptive_behaviour=False)
    # IDs and symbols can look garbled to the library, but text is not valid UTF-8 by chance.
    if encodings is NARROW and any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf-8"
    match = matches.best()
    if match is None or (match.encoding == "cp1252" and DOUBTFUL.search(sample)):
        raise InputError(f"{path}: can't tell the encoding; it isn't UTF-8. {_mend(key)}")
    return match.encoding.replace("_", "-")


def _telling_sample(path: Path) -> bytes:
    """The first lines that are not plain ASCII, which may lie far into the file."""
    with open_bytes(path) as file:
        while chunk := file.read(CHUNK) + file.readline():
            if b"\0" in chunk:
                return chunk + file.read(-len(chunk) % 4)  # whole UTF-16 or UTF-32 characters
            if not chunk.isascii():
                return b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
    return b""


def _undecodable(path: Path, encoding: str) -> str:
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, errors="replace") as text:
        try:
            return next(f"{path}, line {n}" for n, line in enumerate(text, 1) if "\ufffd" in line)
        except (StopIteration, UnicodeError):
            return str(path)


def _mend(key: str | None) -> str:
    setting = f', or set {key}, such as "cp1252" (Western) or "cp1251" (Cyrillic)' if key else ""
    return f"Save it as UTF-8{setting}."
