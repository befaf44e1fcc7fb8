"""A study file, opened: its data, factors, store and database."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path

from factors.data import Split
from factors.errors import InputError
from factors.events.log import Log
from factors.events.summary import Summary
from factors.factor import Factor
from factors.files import refuse_links, same_file, seen_from
from factors.fingerprint import fingerprint
from tuner.execution.progress import Progress
from tuner.search.standings import Standings
from tuner.spec.blend import Blend, expressions_of, files_of
from tuner.spec.study_file import read_study_file
from tuner.store.keyed import KeyedFactors, key_factors
from tuner.store.locking import require_no_links
from tuner.store.reading import Reader
from tuner.store.store import Store
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.ledger import Ledger

PathLike = str | os.PathLike[str]


class Workspace:
    """Each part is loaded once, on first use."""

    def __init__(
        self,
        path: PathLike,
        *,
        data: PathLike | None = None,
        dir: PathLike | None = None,
        storage: str | None = None,
        factors: Mapping[str, Factor] | None = None,
        progress: bool = False,
    ) -> None:
        self.path = Path(path)
        self.file = read_study_file(self.path, factors or {})
        self.data = Path(data or self.path.parent)
        self.dir = Path(dir or os.environ.get("TUNER_DIR") or self.path.parent / ".tuner").absolute()
        self.database = Database(Address.chosen(storage) or Address.of_file(self.dir / "trials.db"))
        if self.database.address.file == self.dir / "trials.db":
            refuse_links(*(self.dir / f"trials.db{end}" for end in ("", ".lock", "-wal", "-shm", "-journal")))
        self.progress = Progress(shown=progress)

    def output(self, path: PathLike, *endings: str, other_inputs: Sequence[Path] = ()) -> Path:
        """Checks a file that is about to be written, so that no typing slip overwrites an input."""
        path = Path(path)
        if endings and path.suffix.lower() not in endings:
            raise InputError(f"{path}: the name must end in {' or '.join(endings)}.")
        inputs = [self.path, *self.file.input_files(self.data), *filter(None, [self.database.address.file])]
        inputs += [*other_inputs, *(self.data / name for name in files_of(self.file.factors.values()))]
        if any(same_file(path, source) for source in inputs):
            raise InputError(
                f"{path} is an input of the study, and would be overwritten. Choose another name."
            )
        return path

    def for_blend(self, blend: Blend) -> "Workspace":
        """This study, or a copy whose log is read with the blend's own SQL and `exclude_seen`."""
        split, factors = self.file.split, {**self.file.factors, **blend.factors}
        if blend.exclude_seen not in (None, split.exclude_seen):
            split = split.model_copy(update={"exclude_seen": blend.exclude_seen})
        if split is self.file.split and set(expressions_of(factors)) <= set(
            expressions_of(self.file.factors)
        ):
            return self
        other = copy(self)
        for name in ("_reader", "factors", "standings"):
            vars(other).pop(name, None)
        other.file = self.file.model_copy(update={"split": split, "factors": factors})
        return other

    @property
    def log(self) -> Log:
        return self._reader.log

    @property
    def store(self) -> Store:
        return self._reader.division[0]

    @property
    def split(self) -> Split:
        return self.store.split

    @property
    def summary(self) -> Summary:
        return self._reader.division[1]

    @cached_property
    def factors(self) -> KeyedFactors:
        return key_factors(self.file.factors, self.split)

    @cached_property
    def standings(self) -> Standings:
        return Standings(self.file, self.split, self.factors, Ledger(self.database))

    @cached_property
    def _reader(self) -> Reader:
        # A name may hold anything, and studies that share --dir may share their name too.
        identity = fingerprint(self.file.name, str(seen_from(self.dir, self.path.parent.resolve())))
        name = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', self.file.name)[:40]}-{identity[:6]}"
        require_no_links(folder := self.dir / "stores" / name)
        return Reader(self.file, self.data, expressions_of(self.file.factors), folder)
