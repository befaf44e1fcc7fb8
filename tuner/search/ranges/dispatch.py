"""Hands batches of values to the workers. The result doesn't depend on who fits what, or when."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from tuner.execution.progress import Progress
from tuner.execution.workers import Workers
from tuner.search.ranges.judging import MOST_PARTNERS, judge, tune_pilot
from tuner.search.ranges.proposals import next_values
from tuner.search.ranges.standings import RangeSearch, RangeStandings
from tuner.spec.weights import Choices
from tuner.store.building import PlanRun, build, for_workers
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Store
from tuner.trials.records import Pilot, RangeTrial
from tuner.trials.schema import create_schema

Submit = Callable[[Choices], Future[RangeTrial]]


@dataclass(frozen=True)
class RangeDispatcher:
    """Searches the ranges of all factors side by side. Only this process writes their trials."""

    store: Store
    standings: RangeStandings
    left_out: Collection[str]  # the factors that leak
    workers: Workers
    progress: Progress
    plan_run: PlanRun | None = None  # as for `build`

    def search(self) -> None:
        """Spends what is left of each factor's budget."""
        searches = self._unfinished()
        if not searches:
            return
        create_schema(self.standings.ledger.database)
        if new := [search.factor for search in searches if not search.record]:
            pilot = self._pilot()
            for name in new:
                self.standings.begin(name, pilot)
            searches = self._unfinished()
        submits = {search.factor: self._submitter(search) for search in searches}
        total = sum(search.budget for search in searches)
        # Tasks in this process set the same limit, and the first to end would lift it for the others.
        with threadpool_limits(1), self.progress.bar("Fitting ranges") as show:
            while searches := self._unfinished():
                done = total - sum(search.budget - len(search.trials) for search in searches)
                self._fit_batches(searches, submits, done, lambda count: show(count, total))
        for name in submits:
            self.progress.say(f"{name}: kept {self.standings.search_of(name).kept_in_words()}.")

    def _unfinished(self) -> list[RangeSearch]:
        return [search for search in self.standings.searches(self.left_out) if not search.is_finished]

    def _pilot(self) -> Pilot:
        """Stores the scores of all factors, with one value from each range, and tunes their blend."""
        standings, file = self.standings, self.standings.file
        names = [name for name in file.factors if name not in self.left_out]
        starts: dict[str, Choices] = {name: {} for name in names}
        for name in names:
            if file.factors[name].ranges:
                starts[name] = standings.start_of(name, partial(self._build_one, name))
        factors = {name: standings.keyed(name, starts[name]) for name in names}
        build(
            self.store,
            factors,
            self.workers,
            self.progress,
            verify=False,
            sparing=True,
            plan_run=self.plan_run,
        )
        stored = for_workers(self.store, factors, "tune")
        best = self.workers.anywhere.submit(
            tune_pilot, self.store, stored, file.tuned_metric, file.search.seed
        ).result()
        # Every option's value is noted, so that the pilot still holds when one of them becomes a list.
        options = {
            name: {option: factor.value_of(option, best.options.get(name, {})) for option in factor.options}
            for name, factor in factors.items()
        }
        fingerprints = {name: standings.column(name, options[name]).fingerprint for name in names}
        return Pilot(best.weights, options, fingerprints)

    def _submitter(self, search: RangeSearch) -> Submit:
        """Readies the pilot's most useful factors. Returns a function that has a value judged among them."""
        name, pilot, file = search.factor, search.pilot, self.standings.file
        assert pilot is not None
        names = sorted([name, *[other for other in pilot.weights if other != name][:MOST_PARTNERS]])
        columns = {member: self.standings.column(member, pilot.options[member]) for member in names}
        self._build(columns)
        factors = for_workers(self.store, columns, "tune") | {name: columns[name]}
        weights = {member: pilot.weights[member] for member in names}
        task = partial(
            judge, self.store, factors, weights, name, metric=file.tuned_metric, seed=file.search.seed
        )
        return partial(self.workers.anywhere.submit, task)

    def _fit_batches(
        self,
        searches: Sequence[RangeSearch],
        submits: dict[str, Submit],
        done: int,
        show: Callable[[int], None],
    ) -> None:
        """Fits the next batch of each search, and stores the trials in the order of their proposals."""
        running = [
            (search, index, submits[search.factor](values))
            for search in searches
            for index, values in enumerate(self._next_values(search), len(search.trials))
        ]
        show(done)
        for n, (search, index, future) in enumerate(running, 1):
            trial = future.result()
            if trial.error:  # It gets another try alone, in case the other fits took its memory.
                wait([other for *_, other in running])
                trial = submits[search.factor](trial.values).result()
            assert search.record is not None
            self.standings.ledger.append_range_trial(search.record.study_id, index, search.ranges, trial)
            show(done + n)

    def _next_values(self, search: RangeSearch) -> list[Choices]:
        assert search.pilot is not None
        start = {option: search.pilot.options[search.factor][option] for option in search.ranges}
        seed = self.standings.file.search.seed, search.factor
        return next_values(search.ranges, start, search.trials, search.budget, seed)

    def _build_one(self, name: str, factor: KeyedFactor) -> None:
        self._build({name: factor})

    def _build(self, factors: KeyedFactors) -> None:
        build(self.store, factors, self.workers, self.progress, verify=False)
