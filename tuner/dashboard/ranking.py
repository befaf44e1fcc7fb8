"""Ranks a study's present combinations, in a database that may hold earlier ones and other studies."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

from factors.errors import TunerError
from tuner.reports.notes import StoredVerdict, UnsearchedResult, basis_of, stored_verdict
from tuner.reports.precision import decimals_without_interval
from tuner.reports.runs import TimelineEntry, history_of, timeline
from tuner.search.plan import plan
from tuner.search.ranges.standings import RangeSearch
from tuner.search.standings import Standing, Standings
from tuner.spec.weights import WeightSet
from tuner.store.locking import is_in_use
from tuner.workspace import Workspace

QUIET_SECONDS = 15  # A run whose lock is out of sight counts as alive for so long after its latest trial.


@dataclass(frozen=True)
class RankingRow:
    """A weight set and its scores. It is a combination's best, unless it has no place."""

    label: str
    weight_set: WeightSet
    tune: float
    test: float | None
    recommended: bool
    study_id: int | None  # of the trials that it came from
    place: int | None = None
    trials: int | None = None

    @property
    def repeats_a_subset(self) -> bool:
        """Whether a combination's best leaves a factor out, and so is that of a smaller combination."""
        return self.place is not None and not all(self.weight_set.weights.values())


@dataclass(frozen=True)
class Ranking:
    """What the front page shows."""

    study: str
    metric: str
    noun: str  # The metric is a mean over these, such as "user".
    rows: list[RankingRow]  # The best tuning score comes first.
    unsearched: list[RankingRow]  # such as the adaptive blend and the weights in production
    n_planned: int
    n_finished: int
    verdict: StoredVerdict | None  # There is one if a run has ended with exactly this study and these trials.
    ranges: list[RangeSearch]
    is_running: bool
    mistake: str | None  # why the study, as it is now, could not be read

    @property
    def recommended(self) -> RankingRow | None:
        return next((row for row in (*self.unsearched, *self.rows) if row.recommended), None)

    @property
    def decimals(self) -> int:
        return self.verdict.decimals if self.verdict else decimals_without_interval(r.tune for r in self.rows)


class LiveRanking:
    """Follows the database, and ranks the Optuna studies that `tuner report` would use."""

    def __init__(self, open_study: Callable[[], Workspace]) -> None:
        self._open_study = open_study
        self._path = open_study().path
        self._read_at = self._edited_at()
        self._study, self._basis = self._read()
        self._mistake: str | None = None
        self._hidden = self._other_studies()
        self._own_bests: dict[str, Standing] = {}  # The keys are the Optuna studies' names.
        self._last_basis: str | None = None  # that of the latest verdict that was seen
        # The trials at the latest look, its time, and the time of the last look before they grew.
        self._n_trials, self._looked_at, self._grew_after = 0, -math.inf, -math.inf
        self._lock = Lock()

    @property
    def n_hidden(self) -> int:
        return len(self._hidden)

    def clear_caches(self) -> None:
        """Forgets what was read. Call it after a study or trial was deleted from the database."""
        with self._lock:
            self._hidden, self._own_bests = set(), {}

    def current(self) -> Ranking:
        with self._lock:
            # An unknown combination may come from a run with new data, so the study is read again.
            if self._other_studies() - self._hidden or self._edited_at() != self._read_at:
                self._read_again()
            own_bests = self._updated_bests()
            verdict = stored_verdict(self._standings.ledger, self._standings.ranked(own_bests))
            # So may a verdict on the same trials, if only the test data or the production weights are new.
            if verdict and verdict.basis not in (self._last_basis, self._basis):
                self._read_again()
                own_bests = self._updated_bests()
                verdict = stored_verdict(self._standings.ledger, self._standings.ranked(own_bests))
            self._last_basis = verdict.basis if verdict else self._last_basis
            return self._ranking(own_bests, verdict if self._last_basis == self._basis else None)

    def timeline(self) -> list[TimelineEntry]:
        """Returns the study's finished runs and checks, whatever data they had."""
        return timeline(history_of(self._study))

    def _edited_at(self) -> int | None:
        try:
            return self._path.stat().st_mtime_ns if self._path else None
        except OSError:  # An editor may be replacing the file.
            return None

    def _read_again(self) -> None:
        self._read_at = self._edited_at()
        try:
            self._study, self._basis = self._read()
            self._mistake = None
        except TunerError as error:
            self._mistake = str(error)
        self._hidden = self._other_studies()

    def _read(self) -> tuple[Workspace, str]:
        """Opens the study, and returns it with its `basis_of`."""
        study = self._open_study()
        study.database = study.database.for_reading()
        study.standings.searched()  # Any mistake in the study shows now, and not on a later page.
        return study, basis_of(study)

    @property
    def _standings(self) -> Standings:
        return self._study.standings

    def _other_studies(self) -> set[str]:
        """Returns the names of the Optuna studies that belong to other data, options or study files."""
        # All are read before ours, so that a combination that begins in between is not among them.
        stored = {record.optuna_study for record in self._standings.ledger.combinations()}
        return stored - {record.optuna_study for record in self._study.records_in_use()}

    def _updated_bests(self) -> list[Standing]:
        """A page asks every few seconds, so only combinations that have changed are read."""
        begun = [record for record in self._standings.searched().values() if record.n_trials]
        for record in begun:
            known = self._own_bests.get(record.optuna_study)
            if known is None or known.searched != record:
                self._own_bests[record.optuna_study] = self._standings.own_best(record)
        return [self._own_bests[record.optuna_study] for record in begun]

    def _is_running(self, n_trials: int, *, has_verdict: bool) -> bool:
        """A run holds a lock in the store. One with a store of its own shows only by its new trials."""
        if has_verdict:
            self._grew_after = -math.inf
        elif n_trials > self._n_trials:
            self._grew_after = self._looked_at
        self._n_trials, self._looked_at = n_trials, time.monotonic()
        return is_in_use(self._study.store.folder) or self._looked_at - self._grew_after < QUIET_SECONDS

    def _ranking(self, own_bests: list[Standing], verdict: StoredVerdict | None) -> Ranking:
        standings, ranges = self._standings, self._study.range_searches()
        ranked, finished = standings.ranked(own_bests), standings.finished(own_bests)
        planned = plan(standings.file, finished)
        study_ids = {standing.searched.optuna_study: standing.searched.study_id for standing in ranked}
        n_trials = sum(s.searched.n_trials for s in ranked) + sum(len(search.trials) for search in ranges)
        return Ranking(
            study=standings.file.name,
            metric=str(standings.file.tuned_metric),
            noun=standings.noun,
            rows=[_row(standing, place, verdict) for place, standing in enumerate(ranked, start=1)],
            unsearched=[_unsearched_row(row, study_ids) for row in verdict.unsearched] if verdict else [],
            n_planned=len(planned.combinations) + planned.to_come,
            n_finished=sum(combination in finished for combination in planned.combinations),
            verdict=verdict,
            ranges=ranges,
            is_running=self._is_running(n_trials, has_verdict=verdict is not None),
            mistake=self._mistake,
        )


def _row(standing: Standing, place: int, verdict: StoredVerdict | None) -> RankingRow:
    searched = standing.searched
    return RankingRow(
        label=" + ".join(standing.combination),
        weight_set=standing.weight_set,
        tune=standing.score,
        test=verdict.test[searched.optuna_study] if verdict else None,
        recommended=verdict is not None and verdict.recommended == searched.optuna_study,
        study_id=searched.study_id,
        place=place,
        trials=searched.n_trials,
    )


def _unsearched_row(result: UnsearchedResult, study_ids: dict[str, int]) -> RankingRow:
    return RankingRow(
        label=result.name,
        weight_set=WeightSet(result.weights, result.options),
        tune=result.tune,
        test=result.test,
        recommended=result.is_recommended,
        study_id=study_ids[result.started_from] if result.started_from else None,
    )
