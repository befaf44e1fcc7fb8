"""Bytes to text. A file is UTF-8 unless its encoding is given, and may be packed with gzip or zstd."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast
from uuid import uuid4

import duckdb

from factors.errors import InputError
from factors.tables.limits import MAX_LINE_LENGTH, check_expansion, line_too_long
from factors.tables.sql import literal, only_file

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

GZIP_START = re.compile(rb"\x1f\x8b")
ZSTD_START = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # pzstd starts with a skippable frame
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
USUAL_ENCODINGS = '"cp1252" (Western), "cp1250" (Central European), "cp1251" (Cyrillic) or "utf-16"'
CHUNK_SIZE = 1 << 18  # characters that are decoded at once
SAMPLE_WORDS = 2_000  # the detector sees this many
SHOWN_WORDS = 5


class EncodingError(InputError):
    """A file is not in the encoding that it was read with."""


class TextFile:
    """A text file. `key` is the key of the study that sets its encoding, if there is one.

    Its text comes with no byte-order mark, and with every line end as a line feed.
    """

    def __init__(self, path: Path, encoding: str | None = None, key: str | None = None) -> None:
        self.path, self.encoding, self.key = path, encoding or "utf-8", key
        self.is_utf8 = is_utf8(self.encoding)
        with open_bytes(path) as file:
            start = file.read(1024)
            self.compression = COMPRESSIONS.get(type(file), "none")
        for signature, what in OTHER_FORMATS.items():
            if re.match(signature, start, re.DOTALL):
                raise InputError(f"{path}: this is {what}.")

    def chunks(self) -> Iterator[str]:
        """The text in pieces that may end anywhere."""
        try:
            yield from self._decode("strict")
        except UnicodeError:
            raise self._encoding_error() from None

    def batches(self, skip: int = 0) -> Iterator[str]:
        """The text after the first `skip` lines, in pieces of whole lines."""
        unfinished: list[str] = []  # the start of a line whose end is yet to come
        for number, chunk in enumerate(self.chunks()):
            end = chunk.rfind("\n") + 1
            if sum(map(len, unfinished)) + (chunk.find("\n") if end else len(chunk)) > MAX_LINE_LENGTH:
                before = sum(earlier.count("\n") for earlier in islice(self.chunks(), number))
                raise line_too_long(f"{self.path}, line {before + 1}")
            if end:
                *skipped, batch = "".join([*unfinished, chunk[:end]]).split("\n", skip)
                unfinished, skip = [], skip - len(skipped)
                if batch:
                    yield batch
            unfinished.append(chunk[end:])
        if any(unfinished) and not skip:
            yield "".join(unfinished)

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, self.batches()))

    def read(self) -> str:
        return "".join(self.batches())

    @contextmanager
    def for_duckdb(self, connection: duckdb.DuckDBPyConnection) -> Iterator[str]:
        """SQL arguments that name the text to a DuckDB reader: the file itself, or else a copy in memory."""
        if self.is_utf8 and not (self.compression == "zstd" and _has_long_window(self.path)):
            yield f"{only_file(self.path)}, compression = '{self.compression}'"
            return
        import fsspec  # type: ignore[import-untyped]  # It is slow to import, and seldom needed.

        memory, name = fsspec.filesystem("memory"), f"memory://{uuid4().hex}"
        connection.register_filesystem(memory)
        try:
            with memory.open(name, "wb") as copy:
                copy.writelines(chunk.encode() for chunk in self.chunks())
            yield literal(name)
        finally:
            memory.rm(name)
            connection.unregister_filesystem("memory")

    def _decode(self, errors: str) -> Iterator[str]:
        with open_bytes(self.path) as file, io.TextIOWrapper(file, self.encoding, errors) as text:
            chunk = text.read(CHUNK_SIZE).removeprefix("\ufeff")
            if "\0" in chunk[: chunk.find("\n") + 2 if "\n" in chunk else None]:
                raise UnicodeError  # Latin letters in UTF-16 are valid UTF-8, with a NUL beside each.
            while chunk:
                check_expansion(self.path, os.lseek(file.fileno(), 0, os.SEEK_CUR), file.tell())
                yield chunk
                chunk = text.read(CHUNK_SIZE)

    def _encoding_error(self) -> EncodingError:
        line = 1
        with suppress(UnicodeError):  # The very start of the file is wrong.
            for chunk in self._decode("replace"):
                before, undecodable, _ = chunk.partition("\ufffd")
                line += before.count("\n")
                if undecodable:
                    break
        fix = "Save it as UTF-8"
        if self.key:
            fix += f", or set {self.key} to its encoding, such as {USUAL_ENCODINGS}"
        return EncodingError(f"{self.path}, line {line}: not {self.encoding} text. {fix}.")


def _has_long_window(path: Path) -> bool:
    """Whether a zstd file needs more than the default window, which is all that DuckDB allows."""
    try:
        with zstd.open(path) as file:
            file.read(1)
    except zstd.ZstdError:
        return True
    return False


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "ascii")


def read_settings(path: Path) -> str:
    """The text of a study file or an export. It has no key for its encoding, and PowerShell writes UTF-16."""
    with open_bytes(path) as file:
        return TextFile(path, json.detect_encoding(file.read(4))).read()


def detect_encoding(paths: Sequence[Path]) -> str:
    """A detector's guess at the encoding of text files. Only `init` guesses, and it shows the result."""
    import chardet  # It is slow to import, and seldom needed.

    if any(map(_needs_utf8, paths)):
        return "utf-8"  # The files differ, and one encoding for all would garble some.
    with open_bytes(paths[0]) as file:
        sample = file.read(CHUNK_SIZE)
    if b"\0" not in sample:
        # IDs and numbers would drown the words that tell. Latin-1 hands every byte through unchanged.
        words = _non_ascii_words((TextFile(path, "latin-1") for path in paths), SAMPLE_WORDS)
        sample = " ".join([*words, ""]).encode("latin-1")
    guess = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False
    )
    return guess["encoding"] or "utf-8"


def _needs_utf8(path: Path) -> bool:
    try:
        return sum(not chunk.isascii() for chunk in TextFile(path).chunks()) > 0
    except EncodingError:
        return False


def encoding_notes(files: Sequence[TextFile]) -> list[str]:
    """Shows words of a table that is not UTF-8, since a wrong encoding garbles text without any error."""
    if not files or files[0].is_utf8:
        return []
    label = files[0].path.name if len(files) == 1 else f"{files[0].path.name}, like the files after it,"
    note = f"{label} was read as {files[0].encoding}"
    if words := _non_ascii_words(files, SHOWN_WORDS):
        shown = ", ".join(f'"{word[:40]}"' for word in words)
        note += f", which gives {shown}. If that looks wrong, change {files[0].key}"
    return [f"{note}."]


def _non_ascii_words(files: Iterable[TextFile], count: int) -> list[str]:
    """The first `count` distinct words that have a character outside ASCII."""
    words: dict[str, None] = {}
    for batch in chain.from_iterable(file.batches() for file in files):
        if not batch.isascii():
            # Digits and the usual delimiters end a word. Other bytes may be the second half of a character.
            words.update((word, None) for word in re.findall(r"[^\0-?]+", batch) if not word.isascii())
        if len(words) >= count:
            break
    return list(words)[:count]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, and unpacks it if its content is gzip or zstd."""
    try:
        if path.is_fifo():  # Every file is read more than once.
            raise InputError(f"{path}: this is a pipe. Save its content to a file, and name that.")
        with path.open("rb") as file:
            start = file.peek(4)
            if GZIP_START.match(start):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            elif ZSTD_START.match(start):
                window = zstd.DecompressionParameter.window_log_max  # `zstd --long` needs more than usual.
                yield cast(IO[bytes], zstd.ZstdFile(file, options={window: window.bounds()[1]}))
            else:
                yield file
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check its name and folder.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {str(error.strerror).lower()}. Name a file that you may read.") from None
    except (gzip.BadGzipFile, zstd.ZstdError, EOFError, zlib.error):
        raise InputError(f"{path}: the zstd or gzip file is damaged or cut short. Copy it again.") from None
