"""A run is repeatable, whatever interrupts it."""

import threading
from concurrent.futures import wait

import pytest

from tests.processes import wait_until
from tests.studies import stored_trials, write_study
from tuner import Study
from tuner.evaluation.evaluator import Evaluator
from tuner.search import run as runs
from tuner.search.samplers import repeats
from tuner.trials.ledger import Ledger

PAIR = 'combinations = [["pop", "ucf"]]'


def trials_of_pair(folder):
    (trials,) = [
        found for name, found in stored_trials(folder / ".tuner" / "trials.db").items() if "+" in name
    ]
    return trials


def interrupt(path, monkeypatch, after):
    """Stops the search once the pair has more than `after` trials stored."""
    append = Ledger.append

    def append_then_stop(self, study_id, run, space, batch, **options):
        append(self, study_id, run, space, batch, **options)
        if batch and batch[-1].index >= after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "BATCH_SECONDS", 0)
        patch.setattr(Ledger, "append", append_then_stop)
        Study(path).run(workers=1)
    return trials_of_pair(path.parent)


@pytest.mark.parametrize("sampler", ["cma", "tpe", "grid", "random"])
def test_a_resumed_run_ends_the_same_and_evaluates_nothing_twice(sampler, tmp_path, monkeypatch):
    whole, broken = (
        write_study(tmp_path / n, trials=90, search=f'{PAIR}\nsampler = "{sampler}"') for n in "ab"
    )
    Study(whole).run(workers=1)
    kept = interrupt(broken, monkeypatch, after=40)
    assert not Study(broken).status()["finished"]
    assert "not finished" in " ".join(Study(broken).report().verdict())

    evaluated, scores = [], Evaluator.scores
    monkeypatch.setattr(
        Evaluator, "scores", lambda self, points: evaluated.extend(points) or scores(self, points)
    )
    Study(broken).run(workers=1)
    assert trials_of_pair(broken.parent) == trials_of_pair(whole.parent)
    assert 0 < len(evaluated) == len(trials_of_pair(whole.parent)) - len(kept)


@pytest.mark.parametrize("sampler", ["cma", "tpe", "grid", "random"])
def test_a_search_ends_when_little_is_left_to_try_however_it_is_run(sampler, tmp_path, monkeypatch):
    # 16 steps and 3 sizes make about 50 weight sets.
    for name in ("tuner.spec.weights.WEIGHT_STEPS", "tuner.search.samplers.grid.WEIGHT_STEPS"):
        monkeypatch.setattr(name, 16)
    for name, value in {"SHORT_SEARCH": 0, "RECENT": 60, "LEAST_NEW": 6}.items():
        monkeypatch.setattr(repeats, name, value)
    whole, broken = (
        write_study(tmp_path / n, trials=1_000_000, search=f'{PAIR}\nsampler = "{sampler}"') for n in "ab"
    )
    assert Study(whole).run(workers=1).finished
    trials = trials_of_pair(whole.parent)
    assert 15 < len(trials) == len({repr(sorted(trial[2].items())) for trial in trials}) <= 17 * 3

    assert len(interrupt(broken, monkeypatch, after=3)) < len(trials)
    for path in (broken, whole):
        Study(path).run(workers=1)
        assert trials_of_pair(path.parent) == trials


def test_a_replay_that_diverges_keeps_its_trials_and_spends_the_rest(tmp_path, monkeypatch):
    path = write_study(tmp_path, trials=150, search=PAIR)
    kept = interrupt(path, monkeypatch, after=40)
    monkeypatch.setitem(runs.SAMPLERS, "cma", runs.SAMPLERS["random"])  # as another version of it would
    Study(path).run(workers=1)
    trials = trials_of_pair(tmp_path)
    assert trials[: len(kept)] == kept
    assert [trial[0] for trial in trials] == list(range(150))


def test_a_budget_lowered_in_mid_run_and_raised_again_gives_the_same_trials(tmp_path, monkeypatch):
    Study(write_study(tmp_path / "a", trials=150, search=PAIR)).run(workers=1)
    interrupt(write_study(tmp_path / "b", trials=150, search=PAIR), monkeypatch, after=10)
    Study(write_study(tmp_path / "b", trials=50, search=PAIR)).run(workers=1)
    assert len(trials_of_pair(tmp_path / "b")) == 50
    Study(write_study(tmp_path / "b", trials=150, search=PAIR)).run(workers=1)
    assert trials_of_pair(tmp_path / "b") == trials_of_pair(tmp_path / "a")


def test_an_interrupt_stops_the_run_in_this_process_too(tmp_path, monkeypatch):
    def interrupt_the_wait_for_a_blend(running, **options):
        if ("next", "pop", "ucf") in running.values():
            wait_until(lambda: study.status()["trials"] > 100, "the first batch")
            raise KeyboardInterrupt
        return wait(running, **options)

    study = Study(write_study(tmp_path, trials=1_000_000, search='combinations = [["next", "pop", "ucf"]]'))
    before = set(threading.enumerate())
    monkeypatch.setattr("tuner.search.dispatch.wait", interrupt_the_wait_for_a_blend)
    with pytest.raises(KeyboardInterrupt):
        study.run(workers=2)
    assert not [thread for thread in set(threading.enumerate()) - before if not thread.daemon]
    assert not study.status()["finished"]
