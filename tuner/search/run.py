"""Searches the weights of one combination, and stores the trials.

A run is a search with a stored seed, starting points and budget. Repeating a run adds no trial twice, so an
interrupted one resumes by being repeated.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from factors.fingerprint import fingerprint
from tuner.evaluation.evaluator import Evaluator
from tuner.evaluation.indexing import SharedIndex
from tuner.search.samplers.repeats import without_repeats
from tuner.spec.metric import Metric
from tuner.spec.space import Sampler, SamplerContext, Space
from tuner.spec.study_file import SearchOptions
from tuner.spec.weights import WeightSet
from tuner.store.keyed import KeyedFactors, space_of
from tuner.store.store import Store
from tuner.trials.ledger import Ledger
from tuner.trials.records import INHERITED, Run, Start, Trial

# Imported on use, because pycma and Optuna take a second each to load.
SAMPLERS = {
    "cma": "tuner.search.samplers.cma_es",
    "tpe": "tuner.search.samplers.tpe",
    "grid": "tuner.search.samplers.grid",
    "random": "tuner.search.samplers.uniform",
}

BATCH_SECONDS = 1.0  # about the most work that an interruption loses
BATCH_TRIALS = 2048

Score = Callable[[Sequence[WeightSet]], list[float]]


@dataclass(frozen=True)
class Assignment:
    """A worker's task: bring one combination up to the budget. It holds no array and no password."""

    store: Store
    ledger: Ledger
    study_id: int
    factors: KeyedFactors
    metric: Metric
    search: SearchOptions
    budget: int
    starts: tuple[Start, ...]
    threads: int = 1
    index: SharedIndex | None = None


def search_combination(job: Assignment, evaluator: Evaluator | None = None) -> None:
    """Runs trials until the combination's budget is spent, and writes them in batches."""
    evaluator = evaluator or Evaluator(job.store, job.factors, job.metric, job.threads, job.index)
    space = space_of(job.factors)
    ledger, study_id = job.ledger, job.study_id
    # The samplers' small matrices gain nothing from threads, and must not depend on how many there are.
    with threadpool_limits(1):
        while run := ledger.next_run(study_id, job.budget, job.starts):
            stored = ledger.trials(study_id)
            batch: list[Trial] = []
            written = time.monotonic()
            for generation in _new_trials(run, space, job, stored, evaluator.scores):
                batch += generation
                if len(batch) >= BATCH_TRIALS or time.monotonic() - written > BATCH_SECONDS:
                    ledger.append(study_id, run, space, batch)
                    batch, written = [], time.monotonic()
            ledger.append(study_id, run, space, batch, reached=min(run.until, job.budget))


def _new_trials(
    run: Run, space: Space, job: Assignment, stored: list[Trial], score: Score
) -> Iterator[list[Trial]]:
    """Yields the run's missing trials by generation. Stored ones are replayed without being evaluated."""
    earlier = [trial for trial in stored if trial.run < run.number]
    trials = [trial for trial in stored if trial.run == run.number]
    search, budget = job.search, min(run.until, job.budget) - run.first

    def add(points: Sequence[WeightSet], known: float | None = None) -> list[Trial]:
        began = datetime.now(UTC)
        scores = score(points) if known is None else [known]
        ended = datetime.now(UTC)
        new = enumerate(zip(points, scores, strict=True), len(trials))
        generation = [Trial(run.number, index, point, value, began, ended) for index, (point, value) in new]
        trials.extend(generation)
        return generation

    for start in run.starts[len(trials) : budget]:
        yield add([start.weight_set], start.score)

    index, scores = len(run.starts), None
    sampler = _sampler(run, space, search, earlier + trials[:index])
    while index < budget:
        try:
            points = (next(sampler) if scores is None else sampler.send(scores))[: budget - index]
        except StopIteration:
            return
        replayed = [trial.weight_set for trial in trials[index : index + len(points)]]
        if replayed != points[: len(replayed)]:
            # Another BLAS or library version took another path. Keep its trials, and go on from their best.
            sampler, index, scores = _sampler(run, space, search, earlier + trials), len(trials), None
            continue
        yield add(points[len(replayed) :])
        scores = [trial.score for trial in trials[index : index + len(points)]]
        index += len(points)


def _sampler(run: Run, space: Space, search: SearchOptions, before: list[Trial]) -> Sampler:
    """Starts a sampler from the best of the earlier trials."""
    # The seed ignores the data, so that nothing about the test users can steer the search.
    seed = int(fingerprint(search.seed, space.factors, run.number, len(before)), 16)
    start = max(before, key=lambda trial: trial.score).weight_set if before else space.even()
    tried = [trial.weight_set for trial in before]
    # One factor has no weights to search, only its lists.
    module = import_module(SAMPLERS["grid" if len(space.factors) == 1 else search.sampler])
    budget = run.until - sum(trial.run != INHERITED for trial in before)
    context = SamplerContext(space, start, np.random.default_rng(seed), budget, tried)
    return without_repeats(module.sample(context), space, before)
