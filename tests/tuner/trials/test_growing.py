"""A study that changes keeps every stored trial, and searches only what is new."""

import subprocess
import sys

import optuna

from tests.studies import FACTORS, stored_trials, write_study
from tuner import Study

TWO_FACTORS = FACTORS.partition("[factors.next]")[0]

RUNS_AND_LISTS_UNPICKLED_CLASSES = """
import sys
from tuner import Study

study = Study(sys.argv[1], storage=sys.argv[2])
sys.addaudithook(
    lambda event, found: event == "pickle.find_class" and not called_by_numba() and print(*found)
)

def called_by_numba():  # its cache of compiled code lives with the program, not with the store
    frame = sys._getframe()
    while frame and "numba" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None

study.run(workers=1)
study.objective()
import pickle, fractions
pickle.loads(pickle.dumps(fractions.Fraction(1, 2)))
"""


def test_more_trials_more_factors_and_new_data(tmp_path, storage):
    def run(**changes):
        report = Study(write_study(tmp_path, **changes), storage=storage).run(workers=1)
        return report, stored_trials(storage)

    _, first = run(factors=TWO_FACTORS, trials=20, users=80, items=60)
    assert sorted(map(len, first.values())) == [1, 3, 20]

    _, extended = run(factors=TWO_FACTORS, trials=40)
    assert sorted(map(len, extended.values())) == [1, 3, 40]
    assert all(extended[name][: len(trials)] == trials for name, trials in first.items())

    report, wider = run(trials=40)
    assert {name: wider[name] for name in extended} == extended
    assert len(wider) == 7 and all("next" in name for name in wider.keys() - extended)
    for result in report.combinations:
        study = optuna.load_study(study_name=result.optuna_study, storage=storage)
        assert [trial.number for trial in study.trials] == list(range(result.trials))
        assert study.best_value == result.tune

    report, both = run(trials=40, users=80, items=60, seed=1)
    assert {name: both[name] for name in wider} == wider
    assert {result.optuna_study for result in report.combinations} == both.keys() - wider
    assert len(both) == 14


def test_resuming_unpickles_nothing(tmp_path):
    storage = f"sqlite:///{tmp_path / 'trials.db'}"
    Study(write_study(tmp_path, trials=10, users=80, items=60), storage=storage).run(workers=1)
    command = [
        sys.executable,
        "-c",
        RUNS_AND_LISTS_UNPICKLED_CLASSES,
        write_study(tmp_path, trials=20),
        storage,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["fractions Fraction"]  # the script's own, which shows that we listen
    assert max(map(len, stored_trials(storage).values())) == 20


def test_a_copy_is_left_alone_and_a_renamed_or_moved_study_goes_on(tmp_path, storage):
    def run(trials, storage=storage):
        path = write_study(tmp_path, factors=TWO_FACTORS, trials=trials, users=80, items=60)
        (pair,) = [r for r in Study(path, storage=storage).run(workers=1).combinations if r.factors[1:]]
        stored = {name: len(found) for name, found in stored_trials(storage).items()}
        assert pair.trials == stored[pair.optuna_study] == trials
        return pair.optuna_study, stored

    def copy(name, new_name, to_storage=storage):
        optuna.copy_study(
            from_study_name=name, from_storage=storage, to_study_name=new_name, to_storage=to_storage
        )

    name, stored = run(4)
    backups = {"backup": 4, f"backup of {name}": 4}
    for backup in backups:
        copy(name, backup)
    assert run(6) == (name, stored | backups | {name: 6})

    optuna.delete_study(study_name=name, storage=storage)
    copy("backup", name)  # restored, and so younger than its backups
    assert run(7) == (name, stored | backups | {name: 7})

    other = f"sqlite:///{tmp_path / 'other.db'}"
    copy(name, "renamed", other)
    used, moved = run(8, other)
    assert used == "renamed" and name not in moved
    assert stored_trials(other)["renamed"][:7] == stored_trials(storage)[name]
