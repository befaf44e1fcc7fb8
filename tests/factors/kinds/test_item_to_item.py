"""A kind that derives from ItemToItem needs little more than its fit."""

import numpy as np
import pytest

from factors.errors import InputError
from factors.fitting import FittedFactor, variant_groups
from tests.factors.kinds.logs import all_scores, dense, random_log, training
from tests.studies import blocks


@pytest.fixture
def documented():
    exec(blocks("docs/guides/custom-factor.md", "python")[-1], names := {})
    return names["LightUsers"]


def test_the_documented_kind_scores_as_defined_also_from_stored_arrays(documented):
    times, _ = random_log(0)
    has, subject = times > 0, documented(power=[0, 1], half_life=["1d", "2d"])
    expected = [
        has
        * 0.5 ** ((times.max() - times) / days)
        @ has.T
        @ (has / has.sum(axis=1)[:, None].clip(1) ** power)
        for power in (0, 1)
        for days in (1, 2)
    ]
    np.testing.assert_allclose(all_scores(subject, train := training(times)), expected, rtol=1e-6)
    stored = FittedFactor.from_arrays(subject, FittedFactor.fit(subject, train).as_arrays())
    np.testing.assert_allclose([*map(dense, stored.score(train.histories))], expected, rtol=1e-6)


def test_weightings_share_a_fit_and_only_wanted_values_are_kept(documented):
    subject = documented(power=[0, 1], decay=[1, 0.5, 0.2])
    assert [group.positions for group in variant_groups(subject)] == [[0, 1, 2], [3, 4, 5]]
    ((narrowed, positions),) = variant_groups(subject, wanted=[3, 5])
    assert (narrowed.power, narrowed.decay, positions) == ((1,), (1, 0.2), [3, 5])


def test_too_few_blocks_are_explained(documented):
    class Forgetful(documented):
        fitted_separately = ()

        def fit(self, train):
            return {"links": np.eye(2)}

    with pytest.raises(InputError, match=r"Forgetful\.score_users must return .*: 2, not 1"):
        all_scores(Forgetful(power=[0, 1]), training([[1, 0]]))
