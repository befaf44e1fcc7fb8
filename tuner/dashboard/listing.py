"""Picks a study's present combinations from a database that may hold earlier ones and other studies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import Lock

from factors.errors import TunerError
from tuner.search.standings import Standings
from tuner.study import Study


class Listing:
    """Call it for the IDs of the Optuna studies that `tuner report` would use."""

    def __init__(self, open_study: Callable[[], Study]) -> None:
        self._open_study = open_study
        self._standings = self._read()
        self._hidden = self._others()
        self._lock = Lock()

    @property
    def n_hidden(self) -> int:
        return len(self._hidden)

    def __call__(self) -> set[int]:
        with self._lock:
            # A combination that doesn't fit may come from a run with an edited file or new data.
            if self._others() - self._hidden:
                with suppress(TunerError):
                    self._standings = self._read()
                self._hidden = self._others()
            return self._present()

    def _read(self) -> Standings:
        standings = self._open_study().standings
        standings.ledger = replace(standings.ledger, database=standings.ledger.database.for_reading())
        return standings

    def _present(self) -> set[int]:
        return {searched.study_id for searched in self._standings.searched().values()}

    def _others(self) -> set[int]:
        return {searched.study_id for searched in self._standings.ledger.combinations()} - self._present()
