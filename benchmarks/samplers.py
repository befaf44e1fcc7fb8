"""The four samplers at equal budgets: the tuning score that each reaches with all of a study's factors."""

import time
from pathlib import Path

import numpy as np

from benchmarks.recipes import METRIC, open_study
from benchmarks.tables import markdown
from tests.studies import Study
from tuner.evaluation.evaluator import Evaluator
from tuner.search.dispatch import Dispatcher
from tuner.search.run import SAMPLERS, search_combination
from tuner.search.standings import Standings
from tuner.trials.schema import create_schema

DATA_SETS = ["amazon-beauty", "online-retail", "movietweetings"]
SEEDS = range(5)


def run(data: Path, work: Path) -> str:
    cells: dict[str, list[str]] = {sampler: [] for sampler in SAMPLERS}
    seconds = dict.fromkeys(SAMPLERS, 0.0)
    for name in DATA_SETS:
        study = open_study(name, data, work)
        study.build(workers=1)
        evaluator = Evaluator(study.store, study.factors, METRIC)
        for sampler in SAMPLERS:
            evaluator.parts()  # the index is not the sampler's cost
            began = time.process_time()
            seeds = SEEDS[:1] if sampler == "grid" else SEEDS  # the grid uses no seed
            scores = [_best_score(study, evaluator, sampler, seed) for seed in seeds]
            seconds[sampler] += (time.process_time() - began) / len(seeds) / len(DATA_SETS)
            spread = f" ± {np.std(scores, ddof=1):.5f}" if scores[1:] else ""
            cells[sampler].append(f"{np.mean(scores):.5f}{spread}")
    rows = [[f"`{sampler}`", *cells[sampler], f"{seconds[sampler]:.1f}"] for sampler in SAMPLERS]
    return markdown(["Sampler", *DATA_SETS, "CPU seconds a search"], rows)


def _best_score(study: Study, evaluator: Evaluator, sampler: str, seed: int) -> float:
    """No subset has been searched, so every sampler starts from nothing."""
    search = study.file.search.model_copy(update={"sampler": sampler, "seed": seed})
    ledger = study.standings.ledger
    create_schema(ledger.database)
    standings = Standings(
        study.file.model_copy(update={"search": search}), study.folds, study.factors, ledger
    )
    combination = tuple(study.factors)
    search_combination(Dispatcher(study.store, standings).assignment(combination), evaluator)
    return standings.own_best(standings.open(combination)).score
