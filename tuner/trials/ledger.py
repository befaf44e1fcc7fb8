"""Reads and writes combinations, runs and trials. Every write is safe to repeat."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from factors.errors import TunerError
from factors.fingerprint import fingerprint
from factors.ranges import Range
from tuner.spec.space import Axis, Space
from tuner.trials import optuna_tables as tables
from tuner.trials.database import Database
from tuner.trials.records import CombinationRecord, RangeTrial, Run, Start, Trial
from tuner.trials.schema import has_schema

_COMBINATION, _RUN, _INHERITED = "tuner:combination", "tuner:run:", "tuner:inherited"
_RECORD = "tuner-record:"  # Its prefix differs, since every batch reads all keys that start with "tuner:".
_OWNER = "tuner-owner:"  # An Optuna study has such a key for each study that uses its trials.


@dataclass(frozen=True)
class Ledger:
    """The trials in one database. Each combination of factors has an Optuna study of its own."""

    database: Database
    owner: str = ""  # This fingerprint tells the study from others of its name in the database.

    def combinations(self) -> list[CombinationRecord]:
        return self.database.transact(_read_combinations) if has_schema(self.database) else []

    def in_use(self, study: str) -> list[CombinationRecord]:
        """Returns the combinations without copies of them, such as a backup made with `optuna.copy_study`."""
        return _originals(study, self.combinations())

    def open(self, study: str, metric: str, context: str, factors: dict[str, str]) -> CombinationRecord:
        """Finds or creates a combination's Optuna study. Changed data or options give a new one."""
        name, about = _name(study, context, factors), {"context": context, "factors": factors}

        def create(connection: Connection) -> CombinationRecord:
            if not tables.studies_with(connection, _COMBINATION, about):
                tables.create_study(connection, name, metric, {_COMBINATION: about})
            ids = tables.studies_with(connection, _COMBINATION, about)
            records = [_read_combinations(connection, study_id)[0] for study_id in ids]
            if originals := _originals(study, records):
                tables.set_attributes(connection, originals[0].study_id, {_OWNER + self.owner: True})
                return originals[0]
            raise TunerError(
                f'The Optuna study "{name}" in {self.database.address} has the name of a combination, but '
                "not its records. Rename or delete it, and run again."
            )

        return self.database.transact(create, writes=True)

    def next_run(self, study_id: int, budget: int, starts: tuple[Start, ...]) -> Run | None:
        """Returns the unfinished run, or else starts one up to the budget. Returns None if that is spent."""

        def plan(connection: Connection) -> Run | None:
            combination = self._lock_and_read(connection, study_id)
            latest = combination.latest
            if combination.has_spent(budget):
                return None
            if latest and not combination.has_spent(latest.until):
                return latest
            run = Run(latest.number + 1 if latest else 0, combination.n_spent, budget, starts)
            tables.set_attributes(connection, study_id, {f"{_RUN}{run.number}": run.as_json()})
            return run

        return self.database.transact(plan, writes=True)

    def append(self, study_id: int, run: Run, space: Space, batch: Sequence[Trial], reached: int = 0) -> None:
        """Adds the trials of the batch that the run doesn't have yet."""

        def write(connection: Connection) -> None:
            latest = self._lock_and_read(connection, study_id).latest
            if latest is None or latest.number != run.number:
                return  # Another process has finished this run and begun the next.
            if batch and batch[0].index > latest.stored:
                raise TunerError(f"The database {self.database.address} lost trials. Run again to redo them.")
            if new := [trial for trial in batch if trial.index >= latest.stored]:
                tables.insert_trials(connection, study_id, space, new)
            latest = replace(latest, stored=latest.stored + len(new), reached=max(latest.reached, reached))
            tables.set_attributes(connection, study_id, {f"{_RUN}{run.number}": latest.as_json()})

        self.database.transact(write, writes=True)

    def trials(self, study_id: int, *, only_best: bool = False) -> list[Trial]:
        return self.database.transact(lambda c: tables.read_trials(c, study_id, only_best=only_best))

    def axes(self, study_id: int) -> list[Axis]:
        """Returns the lists that a combination's trials chose from."""
        return self.database.transact(lambda connection: tables.read_axes(connection, study_id))

    def inherit(self, study_id: int, space: Space, batch: Sequence[Trial]) -> None:
        """Adds an earlier combination's trials, by their indices, to one that has not begun its own."""

        def write(connection: Connection) -> None:
            combination = self._lock_and_read(connection, study_id)
            new = [trial for trial in batch if trial.index >= combination.n_inherited]
            if new and combination.latest is None:
                tables.insert_trials(connection, study_id, space, new)
                tables.set_attributes(connection, study_id, {_INHERITED: combination.n_inherited + len(new)})

        self.database.transact(write, writes=True)

    def append_range_trial(
        self, study_id: int, index: int, ranges: Mapping[str, Range], trial: RangeTrial
    ) -> None:
        """Adds a trial to the search of a factor's ranges, if `index` is the next one there."""

        def write(connection: Connection) -> None:
            if self._lock_and_read(connection, study_id).n_trials == index:
                tables.insert_range_trial(connection, study_id, ranges, trial)
                run = Run(0, 0, index + 1, (), stored=index + 1)
                tables.set_attributes(connection, study_id, {f"{_RUN}0": run.as_json()})

        self.database.transact(write, writes=True)

    def range_trials(self, study_id: int) -> list[RangeTrial]:
        return self.database.transact(lambda connection: tables.read_range_trials(connection, study_id))

    def set_notes(self, notes: Mapping[int, str]) -> None:
        def write(connection: Connection) -> None:
            for study_id in sorted(notes):
                tables.set_note(connection, study_id, notes[study_id])

        self.database.transact(write, writes=True)

    def remember(self, study_id: int, key: str, record: dict[str, Any]) -> None:
        """Keeps a JSON record with a combination, in place of any that has the key."""

        def write(connection: Connection) -> None:
            self._lock_and_read(connection, study_id)
            tables.set_attributes(connection, study_id, {_RECORD + key: record})

        self.database.transact(write, writes=True)

    def recall(self, study_id: int, key: str) -> dict[str, Any] | None:
        found = self.database.transact(lambda c: tables.attributes(c, _RECORD + key, study_id))
        return next((records.get(_RECORD + key) for records in found.values()), None)

    def adopt(self, records: Iterable[CombinationRecord]) -> None:
        """Marks combinations as used by this study, so that another of its name doesn't remove them."""
        study_ids = sorted(record.study_id for record in records)

        def write(connection: Connection) -> None:
            for study_id in study_ids:
                self._lock_and_read(connection, study_id)
                tables.set_attributes(connection, study_id, {_OWNER + self.owner: True})

        self.database.transact(write, writes=True)

    def owned(self, study: str) -> list[CombinationRecord]:
        """Returns this study's combinations of any data, but none that the user has copied or renamed.

        One that is marked by no study counts by its name alone.
        """
        named = [r for r in self.combinations() if r.optuna_study == _name(study, r.context, r.factors)]
        if not named:
            return []
        marks = self.database.transact(lambda connection: tables.attributes(connection, _OWNER))
        of_others = {study_id for (study_id, _), keys in marks.items() if _OWNER + self.owner not in keys}
        return [record for record in named if record.study_id not in of_others]

    def release(self, records: Iterable[CombinationRecord], *, dry_run: bool) -> list[CombinationRecord]:
        """Gives up some combinations. Deletes and returns those that no other study uses."""

        def release_one(record: CombinationRecord, connection: Connection) -> bool:
            tables.lock_study(connection, record.study_id)
            marks = tables.attributes(connection, _OWNER, record.study_id)
            is_shared = any(keys.keys() - {_OWNER + self.owner} for keys in marks.values())
            if dry_run:
                return not is_shared
            if is_shared:
                tables.delete_attribute(connection, record.study_id, _OWNER + self.owner)
            elif _read_combinations(connection, record.study_id) == [record]:  # SQLite reuses deleted IDs.
                tables.delete_study(connection, record.study_id)
            return not is_shared

        # Each has a transaction of its own, so that other studies' writers never wait for long.
        deleted = [r for r in records if self.database.transact(partial(release_one, r), writes=not dry_run)]
        if not dry_run:
            self.database.shrink()
        return deleted

    def _lock_and_read(self, connection: Connection, study_id: int) -> CombinationRecord:
        tables.lock_study(connection, study_id)
        if combinations := _read_combinations(connection, study_id):
            return combinations[0]
        raise TunerError(
            f"An Optuna study was deleted from {self.database.address} in mid-search. Run again."
        )


def _name(study: str, context: str, factors: dict[str, str]) -> str:
    return f"{study}: {' + '.join(sorted(factors))}"[:480] + f" [{fingerprint(context, factors)[:12]}]"


def _originals(study: str, records: Iterable[CombinationRecord]) -> list[CombinationRecord]:
    """Leaves out copied studies, which have the same attributes as their original.

    The original is the one with the name that we gave it or, if the user has renamed it, the oldest.
    """
    chosen: dict[str, CombinationRecord] = {}
    for record in sorted(records, key=lambda record: record.study_id):
        name = _name(study, record.context, record.factors)
        if name not in chosen or record.optuna_study == name:
            chosen[name] = record
    return list(chosen.values())


def _read_combinations(connection: Connection, study_id: int | None = None) -> list[CombinationRecord]:
    studies = tables.attributes(connection, "tuner:", study_id).items()
    return [
        CombinationRecord(
            *study, **found[_COMBINATION], latest=_latest(found), n_inherited=found.get(_INHERITED, 0)
        )
        for study, found in studies
        if _COMBINATION in found
    ]


def _latest(attributes: dict[str, Any]) -> Run | None:
    runs = [record for key, record in attributes.items() if key.startswith(_RUN)]
    return Run.from_json(max(runs, key=lambda record: record["number"])) if runs else None
