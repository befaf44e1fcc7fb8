"""Bytes to text."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import chardet

from factors.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\x28\xb5\x2f\xfd": zstd.open}
COMPRESSIONS: dict[type, str] = {gzip.GzipFile: "gzip", zstd.ZstdFile: "zstd"}  # as DuckDB names them
OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive. Save the table as CSV, or unzip it",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "an archive of files. Unpack it",
    rb"BZh\d1AY|\xfd7zXZ": "packed with bzip2 or xz. Unpack it, or use gzip or zstd",
    rb"ARROW1\0|ORC[\0-\x08\n-\x1f]|Obj\x01": "an Arrow, ORC or Avro file. Write it as Parquet",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a pickle or a NumPy array. Write it as Parquet or CSV",
    rb"SQLite format 3|.{8}DUCK[^ -~]": "a database. Export the table as Parquet or CSV",
    rb"(?i:\s*<(\?xml|!doctype|html))|%PDF-": "XML, a web page or a PDF. Export the table as CSV",
}
UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "cp932", "gb18030"]
GARBLED = re.compile(  # as Windows-1252, whatever chardet says
    r"[^\0-~]{4}|[À-ÿ]{3}"  # another script: "Àëåê"
    r"|[£¥¯][a-zà-ÿ]{2}|[a-zà-ÿ][Ÿ³¹¾¿][a-zà-ÿ]"  # Polish: "£ódŸ", "by³a"
    r"|[Â-ÅÎ-Ñ][^\0-~À-ÿ]|â€"  # UTF-8 with stray bytes: "Ã©", "â€™"
)
MEND = ', or set {}, such as "cp1252" (Western), "cp1250" (Central European) or "cp1251" (Cyrillic)'


class TextFile:
    """Text in the given encoding, or else Unicode or Windows-1252. `key` is the study's key for it."""

    def __init__(self, path: Path, encoding: str | None = None, key: str | None = None) -> None:
        with open_bytes(path) as file:
            chunks = iter(lambda: file.read(1 << 14) + file.readline(), b"")
            sample = next(chunks, b"") + b"".join(islice((c for c in chunks if not c.isascii()), 8))
            self.compression = COMPRESSIONS.get(type(file), "none")
        if what := next((what for mark, what in OTHER_FORMATS.items() if re.match(mark, sample, re.S)), None):
            raise InputError(f"{path}: this is {what}.")
        self.path, self.key, self.encoding = path, key, encoding or _detect(sample)
        self.is_utf8 = codecs.lookup(self.encoding).name.startswith(("utf-8", "ascii"))  # as read_json needs

    def batches(self, size: int = 1 << 20, skip: int = 0) -> Iterator[str]:
        """Whole lines after the first `skip`, with no byte-order mark, and every line end as a line feed."""
        with open_bytes(self.path) as file, io.TextIOWrapper(file, self.encoding) as text:
            try:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                list(islice(text, skip))
                yield from iter(lambda: text.read(size) + text.readline(), "")
            except UnicodeError:
                text.seek(0)
                text.reconfigure(errors="replace")
                where, mend = str(self.path), MEND.format(self.key) if self.key else ""
                with suppress(StopIteration, UnicodeError):
                    where += next(f", line {n}" for n, line in enumerate(text, 1) if "\ufffd" in line)
                raise InputError(f"{where}: not {self.encoding} text. Save it as UTF-8{mend}.") from None

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, self.batches()))

    def read(self) -> str:
        return "".join(self.batches())


def _detect(sample: bytes) -> str:
    """Windows-1252 reads nearly any bytes. If another reading is far likelier, the file must be UTF-8."""
    words = dict.fromkeys(word for word in re.findall(rb"[A-Za-z\x80-\xff]+", sample) if not word.isascii())
    sample = sample if b"\0" in sample else b" ".join([*words, b""])  # IDs and numbers would drown them
    found = chardet.detect_all(sample, True, include_encodings=UNICODE + CODE_PAGES, compat_names=False)
    if (best := found[0]["encoding"] or "utf-8") in UNICODE:
        return best
    least = found[0]["confidence"] / (1.5 + 8 / max(len(words), 1))  # a few words prove little
    likely = {sample.decode(one["encoding"] or best, "ignore") for one in found if one["confidence"] >= least}
    western = sample.decode("cp1252", "replace")
    return "cp1252" if western in likely and not GARBLED.search(western) else "utf-8"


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
