"""A study file, opened: its data, factors, store and database."""

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

from factors.errors import InputError
from factors.events.log import Log
from factors.events.options import SplitOptions
from factors.events.summary import Summary
from factors.events.training import whole_log
from factors.factor import Factor
from factors.files import refuse_links, same_file, seen_from
from factors.fingerprint import fingerprint
from factors.folds import Folds, Phase
from factors.histories import Expression
from factors.rules import RuleOptions
from factors.tables.options import is_frame
from factors.tables.paths import files_at, would_hold
from factors.tables.times import Times
from tuner.evaluation.leaks import attribute_leaks
from tuner.evaluation.list_measures import ListMeasure
from tuner.evaluation.measuring import Ranks
from tuner.evaluation.ruling import RuledMeasurer
from tuner.execution.progress import Progress
from tuner.execution.workers import Workers, local_threads
from tuner.search.ranges.dispatch import RangeDispatcher
from tuner.search.ranges.standings import RangeSearch, RangeStandings
from tuner.search.standings import Standings
from tuner.spec.blend import Blend, expressions_of, files_of, with_production_read
from tuner.spec.export import TunedFor
from tuner.spec.study_file import StudyFile, explained, parse_study, read_study_file
from tuner.store.building import PlanRun
from tuner.store.keyed import KeyedFactors, key_factors
from tuner.store.locking import require_no_links
from tuner.store.reading import Reader
from tuner.store.store import Store
from tuner.trials.address import Address
from tuner.trials.database import Database
from tuner.trials.history import History
from tuner.trials.ledger import Ledger
from tuner.trials.records import CombinationRecord

PathLike = str | os.PathLike[str]

_DEPENDING_ON_RANGES = ("_with_lists", "declared_factors", "factors", "standings")  # cached properties


class Workspace:
    """Gives the commands a study's data, factors, store and database. Each is loaded on first use."""

    def __init__(
        self,
        path: PathLike | Mapping[str, Any],
        *,
        data: PathLike | None = None,
        dir: PathLike | None = None,
        storage: str | None = None,
        factors: Mapping[str, Factor] | None = None,
        progress: bool = False,
    ) -> None:
        if isinstance(path, Mapping):
            self.path, self.folder = None, Path()
            with explained("the study"):
                file = parse_study({"name": "study", **_as_in_a_file(path)}, factors or {})
        elif isinstance(path, str | os.PathLike):
            self.path, self.folder = Path(path), Path(path).parent
            file = read_study_file(self.path, factors or {})
        else:
            raise InputError(
                f"A study is a file or a dict, not a {type(path).__name__}. To start from a frame of events, "
                "call Study.propose(frame)."
            )
        self.data = Path(data or self.folder)
        self.file = with_production_read(file, self.data)
        exported = file.production.weights if file.production else None
        self.production_file = self.data / exported if isinstance(exported, str) else None
        self._more_expressions: list[Expression] = []
        self._own_split = self.file.split
        self.dir = Path(dir or os.environ.get("TUNER_DIR") or self.folder / ".tuner").absolute()
        self.database = Database(Address.chosen(storage) or Address.of_file(self.dir / "trials.db"))
        if self.database.address.file == self.dir / "trials.db":
            refuse_links(*(self.dir / f"trials.db{end}" for end in ("", ".lock", "-wal", "-shm", "-journal")))
        self.progress = Progress(shown=progress)

    def output(self, path: PathLike, *endings: str, other_inputs: Sequence[Path] = ()) -> Path:
        """Checks a file that is about to be written, so that no typing slip overwrites an input."""
        path = Path(path)
        if endings and path.suffix.lower() not in endings:
            raise InputError(f"{path}: the name must end in {' or '.join(endings)}.")
        inputs = [*filter(None, [self.path, self.production_file, self.database.address.file])]
        inputs += self.file.input_files(self.data)
        inputs += [*other_inputs, *(self.data / name for name in files_of(self.file.factors.values()))]
        if any(same_file(path, file) for source in inputs for file in files_at(str(source), Path())):
            raise InputError(
                f"{path} is an input of the study, and would be overwritten. Choose another name."
            )
        for source in (*self.file.input_paths(), *files_of(self.file.factors.values())):
            if would_hold(source, self.data, path):
                raise InputError(
                    f'{path} would be read next time as a part of "{source}". Write it elsewhere.'
                )
        return path

    def for_blend(self, blend: Blend, split: SplitOptions | None = None) -> "Workspace":
        """This study, or a copy whose log is read with the blend's own SQL, exclusions and rules."""
        self.file.require_suited(blend.factors)
        split = split or self.file.split
        usable = {"window": ["exclude_seen"], "next": ["exclude_seen", "exclude_current"], "together": []}
        exclusions = {key: getattr(blend.tuned_for, key) for key in usable[split.predict]}
        if changed := {key: v for key, v in exclusions.items() if v not in (None, getattr(split, key))}:
            split = split.model_copy(update=changed)
        needed = [expression for part in blend.with_fallback() for expression in expressions_of(part.factors)]
        more = [expression for expression in needed if expression not in self._reader.expressions]
        rules = self.rules_for(blend)
        if blend.tuned_for.rules and blend.tuned_for.rules != rules:
            self.progress.say("These weights were tested with other rules. The study's own [rules] apply.")
        if split is self.file.split and not more and rules is self.file.rules:
            return self
        other = copy(self)
        for name in ("_reader", "ranges", "leaks", *_DEPENDING_ON_RANGES):
            vars(other).pop(name, None)
        other.file = self.file.model_copy(update={"split": split, "rules": rules})
        other._more_expressions = more
        return other

    def rules_for(self, blend: Blend) -> RuleOptions:
        """The study's [rules], even if that table is empty. Without one, those in the blend's export."""
        exported = blend.tuned_for.rules
        return exported if exported and "rules" not in self.file.model_fields_set else self.file.rules

    def measure(self, blend: Blend, phases: Sequence[Phase], k: int | None = None) -> list[Ranks]:
        """Returns the ranks that the blend gives the answers, for each of the phases.

        They are those in lists of k items, by default the metric's k, which keep the study's rules.
        """
        factors, weight_set = key_factors(blend.factors, self.folds, blend.typical_spans), blend.weight_set
        with local_threads() as pool:
            measurer = RuledMeasurer(self.store, factors, pool, self.progress, k or self.file.tuned_metric.k)
            return [measurer.ruled([weight_set], phase)[0] for phase in phases]

    def search_ranges(self, workers: Workers, plan_run: PlanRun | None = None) -> None:
        """Finishes the search of the factors' ranges. The factors then list the values that it kept."""
        RangeDispatcher(self.store, self.ranges, self.leaks, workers, self.progress, plan_run).search()
        self.follow_ranges()

    def follow_ranges(self) -> None:
        """Takes up the values that any process has found in the factors' ranges since they were read."""
        if self.ranges.names:
            for name in _DEPENDING_ON_RANGES:
                vars(self).pop(name, None)

    def range_searches(self) -> list[RangeSearch]:
        return self.ranges.searches(self.leaks)

    def records_in_use(self) -> list[CombinationRecord]:
        """The Optuna studies of the present data and options: those of ranges, and those of combinations."""
        of_ranges = [search.record for search in self.range_searches() if search.record]
        return [*of_ranges, *self.standings.searched().values()]

    def about_other_trials(self) -> list[str]:
        """Returns a line that explains why some stored trials no longer count, if there are any."""
        records = [
            r
            for r in self.standings.ledger.combinations()
            if r.optuna_study.startswith(f"{self.file.name}: ")
        ]
        others = {r.combination for r in records if r.n_trials and r.factors.keys() <= self.factors.keys()}
        others -= self.standings.searched().keys()
        if not others or self.file.split is not self._own_split:  # `check` leaves the study's trials in use
            return []
        return [
            "Combinations whose stored trials are of other data, another split, other options or other "
            f"code: {len(others):,}. Those trials are kept, but don't hold now, so the search starts afresh."
        ]

    @property
    def tuned_for(self) -> TunedFor:
        """What exports record about the requests that the study's weights are for."""
        keys = self.file.split.model_dump(include=set(TunedFor.model_fields))
        return TunedFor(
            **keys | {"window": (self.summary.windows or {}).get("window")}, rules=self.file.rules
        )

    @property
    def log(self) -> Log:
        return self._reader.log

    def times(self) -> Times | None:
        return self._reader.times()

    @property
    def store(self) -> Store:
        return self._reader.store_and_summary[0]

    @property
    def folds(self) -> Folds:
        return self.store.folds

    @property
    def summary(self) -> Summary:
        return self._reader.store_and_summary[1]

    @cached_property
    def ranges(self) -> RangeStandings:
        return RangeStandings(self.file, self.folds, Ledger(self.database, self.run_history.owner))

    @cached_property
    def declared_factors(self) -> KeyedFactors:
        """All the factors in the study file, including those that leak, with lists in place of ranges."""
        return self._with_lists[1]

    @cached_property
    def leaks(self) -> dict[str, str]:
        """The factors whose attributes seem to know the held-out events, each with the reason."""
        with local_threads() as pool:
            return self._attribute_leaks(pool)

    def find_leaks(self, workers: Workers) -> None:
        """Has these workers find the `leaks`, unless they are known."""
        if "leaks" not in vars(self):
            self.leaks = self._attribute_leaks(workers)

    def _attribute_leaks(self, workers: Workers) -> dict[str, str]:
        return attribute_leaks(
            self.store,
            self.ranges.at_start(),
            lambda: whole_log(self.log),
            {"user": self.file.users.trusted, "item": self.file.items.trusted},
            workers,
        )

    @cached_property
    def factors(self) -> KeyedFactors:
        """The factors that are searched and may be recommended: all but the `leaks`."""
        factors = {name: factor for name, factor in self.declared_factors.items() if name not in self.leaks}
        if not factors:
            raise InputError(" ".join(["No factor is left to tune.", *self.leaks.values()]))
        return factors

    @property
    def measured_factors(self) -> KeyedFactors:
        """The `factors`, and the one that [tradeoff] adds."""
        self.check_against_data()
        return self.factors | key_factors(self.file.added_factors, self.folds)

    @property
    def list_measure(self) -> ListMeasure:
        """What [tradeoff] maximises."""
        assert self.file.tradeoff
        return ListMeasure(self.file.tradeoff.maximize, self.folds, self.file.candidates is not None)

    def check_against_data(self) -> None:
        """Raises InputError if a factor or the trade-off doesn't suit the data. It stores nothing."""
        if self.declared_factors and self.file.tradeoff:  # Each factor is checked as it is keyed.
            self.list_measure.check()

    @cached_property
    def standings(self) -> Standings:
        return Standings(
            self._with_lists[0].without(self.leaks), self.folds, self.factors, self.ranges.ledger
        )

    @cached_property
    def run_history(self) -> History:
        # Machines that share a server have different paths, so there the name alone identifies a study.
        file = self.database.address.file
        place = str(seen_from(file.parent, self.folder.resolve())) if file else ""
        return History(self.database, fingerprint(self.file.name, place))

    @cached_property
    def _with_lists(self) -> tuple[StudyFile, KeyedFactors]:
        return self.ranges.with_lists()

    @cached_property
    def _reader(self) -> Reader:
        # A name may hold anything, and studies that share --dir may share their name too.
        identity = fingerprint(self.file.name, str(seen_from(self.dir, self.folder.resolve())))
        name = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', self.file.name)[:40]}-{identity[:6]}"
        require_no_links(folder := self.dir / "stores" / name)
        return Reader(
            self.file, self.data, expressions_of(self.file.all_factors) + self._more_expressions, folder
        )


def _as_in_a_file(value: Any, key: str = "") -> Any:
    """Converts a study's dict to what TOML would give: paths become text, and a frame becomes a table."""
    if isinstance(value, Mapping):
        return {name: _as_in_a_file(inner, name) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_a_file, value))
    if is_frame(value) and key in ("events", "candidates", "users", "items"):
        return {"data": value}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
