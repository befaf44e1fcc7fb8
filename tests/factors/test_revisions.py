"""A user's own kind is known by what it fits and answers."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from factors.factor import Factor, SharedRows
from factors.kinds import ALL_KINDS
from factors.options import OneOrMore
from factors.revisions import revisions_of
from tests.factors.kinds.logs import random_log, training
from tests.studies import write_study
from tuner import Study

TRAIN = training(random_log(0, height=70)[0])


def own_kind(fit=np.log1p, score=lambda rows: rows, **options):
    class Mine(Factor):
        kind: str = "mine"
        power: OneOrMore[float] = (1,)

        searched = ("power",)

        def fit(self, train):
            return {"scores": fit(train.matrix.toarray()), "since": np.datetime64("2024")}

        def score_users(self, fitted, histories):
            return [score(fitted["scores"][histories.users] * power) for power in self.power]

    return Mine(**options)


def only_the_last_user_differs(matrix):
    scores = np.log1p(matrix)
    scores[-1] += 1
    return scores


@pytest.mark.parametrize("edit", [{"fit": np.sqrt}, {"fit": only_the_last_user_differs}, {"score": np.exp}])
def test_other_fitted_arrays_or_other_scores_are_noticed(edit):
    assert revisions_of(own_kind(**edit), TRAIN) != revisions_of(own_kind(), TRAIN)


@pytest.mark.parametrize("form", [csr_array, lambda rows: SharedRows(rows, np.arange(len(rows)))])
def test_every_form_of_scores_counts(form):
    first, again, doubled = (
        revisions_of(own_kind(score=lambda rows, times=times: form(rows * times)), TRAIN)
        for times in (1, 1, 2)
    )
    assert first == again != doubled


def test_other_code_with_the_same_results_and_a_longer_list_change_nothing():
    rewritten = own_kind(fit=lambda matrix: np.log1p(matrix + 0), power=[2, 1])
    assert revisions_of(rewritten, TRAIN)[1:] == revisions_of(own_kind(), TRAIN)


def test_a_revision_of_its_own_spares_the_fit():
    def pinned(number):
        class Pinned(Factor):
            kind: str = "pinned"
            revision = number

        return revisions_of(Pinned(), TRAIN)

    assert pinned(2) == pinned(2) != pinned(3)
    assert all("revision" in vars(kind) for kind in ALL_KINDS.values())


def test_stored_scores_do_not_outlive_a_file_that_the_kind_reads(tmp_path):
    file, path = tmp_path / "sign.txt", write_study(tmp_path)

    class Signed(Factor):
        kind: str = "signed"

        def fit(self, train):
            return {"row": np.float32(file.read_text()) * train.matrix.sum(axis=0)}

        def score_users(self, fitted, histories):
            return [np.tile(fitted["row"], (len(histories.users), 1))]

    def built_with(sign):
        file.write_text(sign)
        study = Study(path, factors={"signed": Signed()})
        return "signed" in study.build(workers=1).built, study.evaluate({"signed": 1}).metrics.popitem()[1]

    (_, first), again, (rebuilt, changed) = map(built_with, ["1", "1", "-1"])
    assert again == (False, first)
    assert rebuilt and changed < first / 2
