"""Times one combination's search on one core, as a worker runs it."""

import gc
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.studies import Study
from tuner.evaluation.indexing import shared_index
from tuner.execution.workers import local_threads
from tuner.search.dispatch import Dispatcher
from tuner.search.run import search_combination
from tuner.trials.schema import create_schema


@dataclass(frozen=True)
class Timing:
    preparation: float
    trial: float  # with sampling and SQL
    n_trials: int
    index_bytes: int


def variant_of(
    path: Path, data: Path, work: Path, metric: str | None = None, *, build: bool = True, **search: object
) -> Study:
    """The study with another metric or search, an empty database, and a store that the variants share."""
    study = Study(path, data=data, dir=work, storage=f"sqlite:///{tempfile.mkdtemp(dir=work)}/trials.db")
    changes = {"metric": metric or study.file.metric, "search": study.file.search.model_copy(update=search)}
    study.file = study.file.model_copy(update=changes)
    if build:
        study.build()
    return study


def time_search(study: Study, names: tuple[str, ...] = ()) -> Timing:
    """The search starts from the best single factor, which is further to go than from its best subset."""
    import tuner.search.samplers.cma_es  # noqa: F401 - a worker imports it once for all its runs

    names = names or tuple(study.factors)
    factors = {name: study.factors[name] for name in names}
    create_schema(study.database)
    began = time.perf_counter()
    with (
        local_threads(1) as worker,
        shared_index(study.store, factors, study.file.tuned_metric, worker, study.progress) as index,
    ):
        size = sum(array.nbytes for part in index.parts() for array in part)
        preparation = time.perf_counter() - began
        for combination in (*((name,) for name in names), names):
            job = Dispatcher(study.store, study.standings).assignment(combination, index=index)
            gc.collect()  # what setting up left behind
            began = time.perf_counter()
            search_combination(job)
        seconds = time.perf_counter() - began
    trials = study.standings.open(names).n_trials
    return Timing(preparation, seconds / trials, trials, size)
