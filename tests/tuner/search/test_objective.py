"""The objective under plain Optuna gives the scores of `tuner evaluate`."""

import subprocess
import sys
from pickle import dumps

import optuna
import pytest

from tests.studies import write_study
from tuner import InputError, Study

WORKER = """
import pickle, sys
import optuna

objective = pickle.load(sys.stdin.buffer)
optuna.load_study(study_name="mine", storage=sys.argv[1]).optimize(objective, n_trials=4)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(write_study(tmp_path_factory.mktemp("objective"), users=120, items=60))


def assert_scores_are_exact(study, objective, trials):
    assert len({trial.value for trial in trials}) > 1
    for trial in trials:
        blend = objective.weight_set(trial).reduced()
        assert study.evaluate(blend.weights, blend.options).metrics == {"map@20": trial.value}


@pytest.mark.parametrize("threads", [1, 3])
def test_any_sampler_in_any_number_of_threads(study, threads):
    objective = study.objective()
    search = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    search.optimize(objective, n_trials=15, n_jobs=threads)
    assert set(search.best_params) == {"next.weight", "pop.weight", "ucf.weight", "ucf.neighbors"}
    assert_scores_are_exact(study, objective, search.trials)


def test_a_pickled_copy_works_in_other_processes(study, tmp_path):
    objective, storage = study.objective(["pop", "ucf"]), f"sqlite:///{tmp_path / 'mine.db'}"
    search = optuna.create_study(study_name="mine", storage=storage, direction="maximize")
    search.optimize(objective, n_trials=1)
    assert len(dumps(objective)) < 2000  # a path and fingerprints, even once it is prepared
    subprocess.run([sys.executable, "-c", WORKER, storage], input=dumps(objective), check=True)
    assert len(search.trials) == 5
    assert_scores_are_exact(study, objective, search.trials)


def test_a_weight_of_zero_removes_its_factor(study):
    objective = study.objective(["next", "pop"])
    grid = optuna.samplers.GridSampler({"next.weight": [0.0, 0.3, 1.0], "pop.weight": [0.0, 0.5]}, seed=0)
    search = optuna.create_study(direction="maximize", sampler=grid)
    search.optimize(objective)
    assert len({objective.weight_set(trial).support for trial in search.trials}) == 3
    assert_scores_are_exact(study, objective, search.trials)


def test_an_unknown_factor_is_bad_input(study):
    with pytest.raises(InputError, match='no factor "ufc"'):
        study.objective(["ufc"])
