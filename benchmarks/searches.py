"""Times one combination's search on one core, as a worker runs it."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.studies import Study
from tuner.evaluation.evaluator import Evaluator
from tuner.search.dispatch import Dispatcher
from tuner.search.run import carry_out
from tuner.trials.schema import create_schema


@dataclass(frozen=True)
class Timing:
    preparation: float
    trial: float  # with sampling and SQL
    n_trials: int
    index_bytes: int


def variant_of(path: Path, data: Path, work: Path, metric: str | None = None, **search: object) -> Study:
    """The study with another metric or search, an empty database, and a store that the variants share."""
    study = Study(path, data=data, dir=work, storage=f"sqlite:///{tempfile.mkdtemp(dir=work)}/trials.db")
    changes = {"metric": metric or study.file.metric, "search": study.file.search.model_copy(update=search)}
    study.file = study.file.model_copy(update=changes)
    study.build()
    return study


def time_search(study: Study, names: tuple[str, ...] = ()) -> Timing:
    """The search starts from the best single factor, which is further to go than from its best subset."""
    names = names or tuple(study.factors)
    create_schema(study.database)
    for name in names:
        carry_out(Dispatcher(study.store, study.standings).assignment((name,)))
    job = Dispatcher(study.store, study.standings).assignment(names)
    evaluator = Evaluator(job.store, job.factors, job.metric)
    import tuner.search.samplers.cma_es  # noqa: F401 - a worker imports it once for all its runs

    began = time.perf_counter()
    size = sum(array.nbytes for part in evaluator.parts() for array in part.trees)
    prepared = time.perf_counter()
    carry_out(job, evaluator)
    ended = time.perf_counter()
    trials = study.standings.open(names).n_trials
    return Timing(prepared - began, (ended - prepared) / trials, trials, size)
