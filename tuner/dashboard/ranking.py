"""Ranks a study's present combinations, in a database that may hold earlier ones and other studies."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from factors.errors import TunerError
from tuner.reports.notes import stored_verdict
from tuner.reports.runs import TimelineEntry, history_of, timeline
from tuner.search.plan import plan
from tuner.search.ranges.standings import RangeSearch
from tuner.search.standings import Standing, Standings
from tuner.spec.weights import Combination, WeightSet
from tuner.workspace import Workspace


@dataclass(frozen=True)
class RankingRow:
    """One combination with its best weight set and that one's scores."""

    study_id: int
    factors: Combination
    weight_set: WeightSet
    trials: int
    tune: float
    test: float | None
    recommended: bool

    @property
    def label(self) -> str:
        return " + ".join(self.factors)

    @property
    def repeats_a_subset(self) -> bool:
        """Whether the best weight set leaves a factor out, and so is that of a smaller combination."""
        return self.weight_set.support != self.factors


@dataclass(frozen=True)
class Ranking:
    """What the front page shows."""

    study: str
    metric: str
    noun: str  # The metric is a mean over these, such as "user".
    rows: list[RankingRow]  # The best tuning score comes first.
    n_planned: int
    n_finished: int
    verdict: list[str]  # It is empty unless a run has ended with exactly these trials.
    adaptive: bool  # This is true if the verdict recommends the adaptive blend.
    ranges: list[RangeSearch]
    keeps_production: bool  # This is true if it recommends the weights in production.


class LiveRanking:
    """Follows the database, and ranks the Optuna studies that `tuner report` would use."""

    def __init__(self, open_study: Callable[[], Workspace]) -> None:
        self._open_study = open_study
        self._path = open_study().path
        self._read_at = self._edited_at()
        self._study = self._read()
        self._hidden = self._other_studies()
        self._own_bests: dict[str, Standing] = {}  # The keys are the Optuna studies' names.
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
                self._read_at = self._edited_at()
                with suppress(TunerError):
                    self._study = self._read()
                self._hidden = self._other_studies()
            return _ranking(self._standings, self._updated_bests(), self._study.range_searches())

    def timeline(self) -> list[TimelineEntry]:
        """Returns the study's finished runs and checks, whatever data they had."""
        return timeline(history_of(self._study))

    def _edited_at(self) -> int | None:
        try:
            return self._path.stat().st_mtime_ns if self._path else None
        except OSError:  # An editor may be replacing the file.
            return None

    def _read(self) -> Workspace:
        study = self._open_study()
        study.database = study.database.for_reading()
        study.standings.searched()  # Any mistake in the study shows now, and not on a later page.
        return study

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


def _ranking(standings: Standings, own_bests: list[Standing], ranges: list[RangeSearch]) -> Ranking:
    ranked, finished = standings.ranked(own_bests), standings.finished(own_bests)
    planned = plan(standings.file, finished)
    verdict = stored_verdict(standings.ledger, ranked)
    rows = [
        RankingRow(
            study_id=standing.searched.study_id,
            factors=standing.combination,
            weight_set=standing.weight_set,
            trials=standing.searched.n_trials,
            tune=standing.score,
            test=verdict.test[standing.searched.optuna_study] if verdict else None,
            recommended=verdict is not None and verdict.recommended == standing.searched.optuna_study,
        )
        for standing in ranked
    ]
    return Ranking(
        study=standings.file.name,
        metric=str(standings.file.tuned_metric),
        noun=standings.noun,
        rows=rows,
        n_planned=len(planned.combinations) + planned.to_come,
        n_finished=sum(combination in finished for combination in planned.combinations),
        verdict=verdict.sentences if verdict else [],
        adaptive=verdict is not None and verdict.adaptive,
        ranges=ranges,
        keeps_production=verdict is not None and verdict.recommended is None,
    )
