"""Bytes to text."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from factors.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 1 << 20
UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\x28\xb5\x2f\xfd": zstd.open}
OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive. Save the table as CSV, or unzip it",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "an archive of files. Unpack it",
    rb"BZh\d1AY|\xfd7zXZ": "packed with bzip2 or xz. Unpack it, or use gzip or zstd",
    rb"ARROW1\0|ORC[\0-\x08\n-\x1f]|Obj\x01": "an Arrow, ORC or Avro file. Write it as Parquet",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a pickle or a NumPy array. Write it as Parquet or CSV",
    rb"SQLite format 3|.{8}DUCK[^ -~]": "a database. Export the table as Parquet or CSV",
    rb"(?i:\s*<(\?xml|!doctype|html))|%PDF-": "XML, a web page or a PDF. Export the table as CSV",
}
# Windows-1252 reads nearly any bytes. These give another encoding away: "Àëåê", "Ã©", "£ódŸ", "by³a".
NOT_WESTERN = re.compile(r"[^\0-~]{4}|[À-ÿ]{3}|Ã[^\0-~À-ÿ]|[£¥¯][a-zà-ÿ]{2}|[a-zà-ÿ][Ÿ³¹¾¿][a-zà-ÿ]")
MEND = ', or set {}, such as "cp1252" (Western), "cp1250" (Central European) or "cp1251" (Cyrillic)'


def decode(path: Path, encoding: str | None = None, key: str | None = None) -> str:
    """The text of a small file. `key` is the study file's key that sets its encoding, if it has one."""
    with open_text(path, encoding or usual_encoding(path), key) as text:
        return text.read()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, and unpacks it if its content is gzip or zstd."""
    try:
        if path.is_fifo():  # every file is read more than once
            raise InputError(f"{path}: this is a pipe. Save its content to a file, and name that.")
        with path.open("rb") as file:
            start = file.peek(4)
            yield next((unpack(file) for mark, unpack in UNPACKERS.items() if start.startswith(mark)), file)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check its name and folder.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}. Name a file that you may read.") from None
    except (gzip.BadGzipFile, zstd.ZstdError, EOFError, zlib.error):
        raise InputError(f"{path}: the zstd or gzip file is damaged or cut short. Copy it again.") from None


@contextmanager
def open_text(path: Path, encoding: str, key: str | None = None) -> Iterator[IO[str]]:
    """Opens a file as text, with no byte-order mark and every line end as a line feed."""
    with open_bytes(path) as file:
        start = file.read(512)
    if what := next((what for mark, what in OTHER_FORMATS.items() if re.match(mark, start, re.S)), None):
        raise InputError(f"{path}: this is {what}.")
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeError:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding, "replace") as text:
            where = str(path)
            with suppress(StopIteration, UnicodeError):
                where += next(f", line {n}" for n, line in enumerate(text, 1) if "\ufffd" in line)
        mend = MEND.format(key) if key else ""
        raise InputError(f"{where}: not {encoding} text. Save it as UTF-8{mend}.") from None


def usual_encoding(path: Path) -> str:
    """Unicode, unless the first accents are Windows-1252's, as Excel saves them."""
    with open_bytes(path) as file:
        unicode = json.detect_encoding(chunk := file.read(CHUNK) + file.readline())
        while unicode == "utf-8" and chunk and chunk.isascii():
            chunk = file.read(CHUNK) + file.readline()
    is_unicode = unicode != "utf-8" or chunk.decode(errors="ignore").encode() == chunk
    return unicode if is_unicode or NOT_WESTERN.search(chunk.decode("cp1252", "replace")) else "cp1252"
