"""Reads and splits a study's log. A large one is kept in the store, under a digest of its sources."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import factors
from factors.candidates.reading import list_times, score_columns
from factors.candidates.splitting import split_candidates
from factors.candidates.summary import ListSummary
from factors.data import Attribute
from factors.errors import InputError, TunerError
from factors.events.attributes import Attributes
from factors.events.log import Log, read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.events.summary import Summary
from factors.fingerprint import fingerprint
from factors.histories import Expression
from factors.rules import ItemRules
from factors.tables.formats import ColumnFormat
from factors.tables.times import Times
from tuner.store.arrayfile import is_sound
from tuner.store.snapshot import Shared, Snapshot, read_snapshot
from tuner.store.store import Store

LEAST_KEPT_ROWS = 1_000_000  # fewer are read in about two seconds
# SQL with these may give other rows tomorrow.
_VOLATILE = re.compile(
    r"\b(now|today|random|uuid\w*|ag[eo]|\w*current_\w+|transaction_timestamp|gen_\w+)\s*\("
    r"|\b(current_date|(current_|local)time(stamp)?)\b",
    re.I,
)


@dataclass(frozen=True)
class Reader:
    """Reads a study's events or candidates once, on first use. Only it needs to know which they are."""

    options: DataOptions
    data: Path
    expressions: Sequence[Expression]
    store_folder: Path

    @cached_property
    def log(self) -> Log:
        if self.options.candidates:
            raise InputError(
                "The study has [candidates], so there are no events to write out for training. Put your "
                "model's scores in a column of that table."
            )
        log: Log = self._recall("log") or read_log(self.options, self.data, self.expressions)
        return log

    def times(self) -> Times | None:
        """Returns the distinct times of the events or of the lists, ascending."""
        if self.options.candidates:
            return list_times(self.options.candidates, self.data)
        return self.log.times

    @cached_property
    def store_and_summary(self) -> tuple[Store, Summary]:
        if (kept := self._recall("summary")) and (
            store := Store(self.store_folder, kept["key"], self.data)
        ).has_folds():
            return store, kept["summary"]
        summary: Summary
        if candidates := self.options.candidates:
            columns, logs = score_columns(self.expressions), {}
            others = [expression for expression in self.expressions if not expression.retrieves]
            folds, summary = split_candidates(
                candidates, self.options.split, self.data, columns, others, self.options.rules
            )
        else:
            logs = {"log": self.log}
            folds, summary = split_log(self.log)
        store = Store.of(self.store_folder, folds)
        # A file that changed while it was read has no digest that is true.
        if (
            summary.rows * folds.count_fits("tune") >= LEAST_KEPT_ROWS
            and self._key
            and self._key == self._digest()
        ):
            with suppress(TunerError):  # only a cache: a full or read-only disk still gets its answer
                store.share_folds()
                for name, thing in (*logs.items(), ("summary", {"key": store.key, "summary": summary})):
                    Snapshot(thing, self._shared).write(store.split_folder / f"{name}-{self._key}", self._key)
                store = Store(self.store_folder, store.key, self.data)  # mapped, which frees its memory
                vars(self).pop("log", None)
        return store, summary

    def _recall(self, name: str) -> Any:
        """Returns what an earlier command kept under this name for the same sources, or None."""
        if not self._key:
            return None
        for path in self.store_folder.glob(f"split-*/{name}-{self._key}"):
            if is_sound(path, self._key):
                classes = (Log, Attributes, Attribute, ItemRules, ColumnFormat, Times, Summary, ListSummary)
                return read_snapshot(path, self._key, self._shared, classes)
        return None

    @property
    def _shared(self) -> Shared:
        options = self.options
        return {"data": self.data, "options": options} | {
            name: getattr(options, name) for name in DataOptions.model_fields
        }

    @cached_property
    def _key(self) -> str:
        return self._digest()

    def _digest(self) -> str:
        """Fingerprints the files, options and code that the log comes from.

        It returns "" if they don't determine the log, as with a frame or with SQL that reads the clock.
        """
        options = self.options
        keys = options.model_dump_json(include=set(DataOptions.model_fields), exclude_unset=True)
        sql = [options.events.where, options.split.targets, options.split.gain, options.split.exclude_seen]
        sql += [
            *(table.query for table in (options.events, options.users, options.items)),
            *options.users.derive.values(),
            *options.items.derive.values(),
            *options.rules.at_least,
            *(e.sql for e in self.expressions),
        ]
        has_frame = any(table.data is not None for table in (options.events, options.users, options.items))
        files = options.input_files(self.data)
        if (
            has_frame
            or _VOLATILE.search(" ".join(map(str, sql)))
            or not all(file.is_file() for file in files)
        ):
            return ""
        code = sorted(Path(factors.__file__).parent.rglob("*.py"))
        try:
            contents = [(str(file.absolute()), _content(file)) for file in (*files, *code)]
        except OSError:  # reading it will say what is wrong
            return ""
        return fingerprint(keys, [expression[1:] for expression in self.expressions], contents)


def _content(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
