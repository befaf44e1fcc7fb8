"""Every fit is a task of the workers, is made once, and stays only while there is room."""

import os
import threading
import time
from collections import Counter
from typing import Literal

import numpy as np
import pytest

from factors.factor import Factor, SharedRows
from factors.kinds import KINDS
from factors.options import OneOrMore
from tests.studies import Study, write_dated_study, write_study
from tuner import launching
from tuner.execution.workers import local_threads
from tuner.store import tasks
from tuner.store.building import build
from tuner.store.store import Store

WINDOWS = '[split]\nwindow = "2d"\ntune_windows = 4\ntest_windows = 3'


class Counts(Factor):
    """Popularity that notes each of its fits in a folder, with the process that made it."""

    kind: Literal["counts"] = "counts"
    folder: str
    power: OneOrMore[float] = (1.0, 0.5)

    searched = fitted_separately = ("power",)
    revision = 1

    def fit(self, train):
        with open(f"{self.folder}/fits", "a") as file:  # noqa: PTH123
            file.write(f"{os.getpid()} {train.fingerprint}-{self.power[0]}\n")
        return {"counts": train.matrix.sum(axis=0).astype(np.float32) ** self.power[0]}

    def score_users(self, fitted, histories):
        return [SharedRows(fitted["counts"][None], np.zeros(len(histories.users), np.int32))]

    def needs_history(self):
        return False


class SlowCounts(Counts):
    revision, slow_to_fit = 1, True

    def needs_history(self):
        return True

    def fit_bytes(self, train):
        return 1000


@pytest.mark.parametrize("split", ["", WINDOWS], ids=["one window", "several"])
def test_each_fit_is_made_once_and_by_a_worker(tmp_path, split):
    kinds = {"quick": Counts, "slow": SlowCounts}
    for name in kinds:
        (tmp_path / name).mkdir()
    factors = {name: kind(folder=str(tmp_path / name)) for name, kind in kinds.items()}
    path = write_dated_study(tmp_path, trials=4, more=split, search='combinations = "full"')
    study = Study(path, factors=factors)
    assert study.run(workers=2).fallback
    study.report(html=tmp_path / "report.html")
    for name in kinds:
        processes, fits = zip(
            *map(str.split, (tmp_path / name / "fits").read_text().splitlines()), strict=True
        )
        assert str(os.getpid()) not in processes
        assert set(Counter(fits).values()) == {1} and len(fits) > 2


def test_fits_that_have_no_room_are_dropped_and_the_result_is_the_same(tmp_path, monkeypatch):
    path = write_dated_study(tmp_path, trials=4, more=WINDOWS)
    roomy = Study(path, dir=tmp_path / "roomy")
    expected = roomy.run(workers=1).as_json()
    monkeypatch.setattr(tasks, "MOST_KEPT_BYTES", 0)
    sizes, share_fit = [], Store.share_fit
    monkeypatch.setattr(
        Store, "share_fit", lambda s, *fit: share_fit(s, *fit) or sizes.append(s.bytes_of_fits())
    )
    assert Study(path).run(workers=1).as_json() == expected
    assert 0 < max(sizes) < 0.7 * roomy.store.bytes_of_fits()


def test_a_kind_that_cannot_be_pickled_runs_in_the_commands_own_process(tmp_path):
    lock = threading.Lock()

    class Locked(Counts):
        revision = 1

        def fit(self, train):
            with lock:
                return super().fit(train)

    path, factors = write_dated_study(tmp_path, trials=4), {"own": Locked(folder=str(tmp_path))}
    expected = Study(path, factors=factors, dir=tmp_path / "alone").run(workers=1).as_json()
    assert Study(path, factors=factors).run(workers=2).as_json() == expected


def test_a_slow_kind_of_unknown_size_is_fitted_in_the_commands_own_process(tmp_path):
    class Unsized(SlowCounts):
        revision = 1

        def fit_bytes(self, train):
            return None

    Study(write_study(tmp_path), factors={"own": Unsized(folder=str(tmp_path))}).build(workers=2)
    assert (tmp_path / "fits").read_text().split()[::2] == [str(os.getpid())] * 2


@pytest.mark.parametrize(("free_bytes", "most"), [(1e12, 3), (1.5e9, 1)])
def test_slow_fits_run_together_only_if_the_memory_holds_them(tmp_path, monkeypatch, free_bytes, most):
    study = Study(write_study(tmp_path, factors='[factors.ease]\nkind = "ease"\nl2 = [1, 10, 100]'))
    running, counts, fit = [], [], KINDS["ease"].fit

    def watched(factor, train):
        running.append(factor)
        time.sleep(0.2)
        counts.append(len(running))
        running.pop()
        return fit(factor, train)

    monkeypatch.setattr(KINDS["ease"], "fit", watched)
    monkeypatch.setattr(tasks, "free_memory", lambda: free_bytes)
    with local_threads(3) as workers:
        build(study.store, study.factors, workers, study.progress, verify=False)
    assert max(counts) == most


@pytest.mark.parametrize(
    ("cores", "free_bytes", "users", "expected"),
    [(2, 1e12, 80, 2), (64, 1e12, 80, 3), (8, 1e12, 3000, 8), (64, 2.1e9, 3000, 5)],
)
def test_the_pool_has_a_process_for_each_core_that_has_work_and_memory(
    tmp_path, monkeypatch, cores, free_bytes, users, expected
):
    sizes = []
    monkeypatch.setattr("loky.cpu_count", lambda: cores)
    monkeypatch.setattr(launching, "free_memory", lambda: int(free_bytes))
    monkeypatch.setattr(launching, "local_workers", lambda count, *_: sizes.append(count) or local_threads(1))
    Study(write_study(tmp_path, users=users)).build()
    assert sizes == [expected]
