"""What every factor kind promises."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from factors.errors import InputError
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.kinds import KINDS
from factors.mapping import read_only
from tests.factors.kinds.logs import (
    LATER_OPTIONS,
    OPTIONS,
    all_scores,
    dense,
    factor,
    random_log,
    training,
    with_outside_models,
)

OF_OTHER_ITEMS = [kind for kind in KINDS if kind != "history"]
BY_THE_CLOCK = ["trend", "item-age"]
SAME_FOR_EVERYONE = [*BY_THE_CLOCK, "item-value", "rarity"]
FROM_EVENTS = [kind for kind in KINDS if kind != "item-value"]
PERSONAL = [kind for kind in OF_OTHER_ITEMS if kind not in SAME_FOR_EVERYONE]
FITTED = [kind for kind in KINDS if kind != "scores"]
WEIGHTED = [name for name, kind in KINDS.items() if "event_weight" in kind.model_fields]
RELEASED = {
    "popularity": 45.488945776790985,
    "user-knn": -9.351890971143316,
    "item-knn": 1.2171464722636234,
    "transitions": 6.685248045610095,
    "affinity": -3.9222839190286045,
    "queues": 2305.5115738530585,
    "ease": 1.6514405849353033,
    "als": -2.8796377171684515,
    "random-walk": -0.44470255987030805,
}


def example(kind):
    return factor(kind, **OPTIONS[kind])


def examples(kinds):
    later = [kind for kind in kinds if kind in LATER_OPTIONS]
    return [pytest.param(example(kind), id=kind) for kind in kinds] + [
        pytest.param(factor(kind, **LATER_OPTIONS[kind]), id=f"{kind}-later") for kind in later
    ]


def for_kinds(kinds):
    return pytest.mark.parametrize("subject", examples(kinds))


@pytest.fixture(params=examples(KINDS))
def subject(request):
    return request.param.model_copy(deep=True)  # Outside scores remember what they have read.


@pytest.fixture
def train(tmp_path):
    times, attributes = random_log(0, height=70)
    return with_outside_models(training(times, **attributes, folder=tmp_path))


def test_gives_a_finite_float32_block_for_each_variant(subject, train):
    scores = all_scores(subject, train)
    assert scores.shape == (len(subject.variants()), *train.matrix.shape)
    assert scores.dtype == np.float32
    assert np.isfinite(scores).all()


def test_each_variant_equals_that_choice_fitted_alone(subject, train):
    scores = all_scores(subject, train)
    assert len({variant.tobytes() for variant in scores}) == len(scores)
    for options, expected in zip(subject.variants(), scores, strict=True):
        np.testing.assert_array_equal(all_scores(subject.with_options(options), train), [expected])


def test_scores_depend_on_neither_block_nor_fit_nor_threads(subject, train):
    with threadpool_limits(1):
        expected = all_scores(subject, train)
    blocks = np.split(np.random.default_rng(0).permutation(70).astype(np.int32), [1, 3, 10, 50])
    score = FittedFactor.fit(subject, train).score
    with threadpool_limits(2), ThreadPoolExecutor(2) as threads:
        for users, variants in zip(blocks, threads.map(score, map(train.histories.of, blocks)), strict=True):
            np.testing.assert_array_equal([dense(block) for block in variants], expected[:, users])


@pytest.mark.parametrize("kind", PERSONAL)
def test_finds_the_missing_square_of_a_checkerboard(kind, tmp_path):
    subject = example(kind)
    user, item = np.indices((24, 24))
    times = np.where((user % 2 == item % 2) & (user != item), 1 + (item - user) % 24, 0)
    sides = ["even", "odd"] * 12
    attributes = {"users": {"country": sides}, "items": {"colour": sides, "tags": sides}}
    scores = all_scores(subject, with_outside_models(training(times, **attributes, folder=tmp_path)))
    assert np.where(times > 0, -np.inf, scores[0]).argmax(axis=1).tolist() == list(range(24))


def test_a_user_without_events_gets_the_overall_list_or_nothing(subject, train):
    counts = train.matrix.sum(axis=0)
    for scores, *others in all_scores(subject, train):
        if subject.kind in SAME_FOR_EVERYONE:
            assert scores.any()
            assert (scores == others).all()
        elif getattr(subject, "skip_first", None):
            assert scores.any()
        elif subject.kind in ("popularity", "queues"):
            assert np.argsort(-scores, stable=True).tolist() == np.argsort(-counts, stable=True).tolist()
        else:
            assert not scores.any()


@for_kinds([kind for kind in OF_OTHER_ITEMS if kind in FROM_EVENTS])
def test_alike_items_tie(subject, train):
    scores = all_scores(subject, train)[:, train.matrix.toarray()[:, -1] == 0]
    assert scores[..., -1].any()
    if subject.kind == "queues":  # a list has no ties, so it follows the tie order
        assert (scores[..., -2] > scores[..., -1]).all()
    else:
        np.testing.assert_array_equal(scores[..., -2], scores[..., -1])


@for_kinds(FROM_EVENTS)
def test_users_and_items_without_events_change_no_score(subject, train):
    times, attributes = random_log(0, height=70)
    for table in attributes.values():
        for cells in table.values():
            cells += [None] * 9
    wider = training(np.pad(times, (0, 9)), **attributes, folder=train.folder)
    np.testing.assert_allclose(all_scores(subject, wider)[:, :70, :24], all_scores(subject, train), atol=1e-6)


def test_its_definition_survives_json(subject):
    assert type(subject).model_validate_json(json.dumps(subject.definition())) == subject


def test_its_inputs_change_when_attributes_change_its_scores(subject, train):
    def rolled(attributes):
        return {name: replace(one, codes=np.roll(one.codes, 1)) for name, one in attributes.items()}

    other = replace(
        train, user_attributes=rolled(train.user_attributes), item_attributes=rolled(train.item_attributes)
    )
    same_inputs = fingerprint(*subject.inputs(train)) == fingerprint(*subject.inputs(other))
    assert same_inputs == np.array_equal(all_scores(subject, train), all_scores(subject, other))


def test_without_a_time_order_it_works_as_before_or_says_so_at_once(subject, train):
    timeless = replace(train, histories=replace(train.histories, steps=None, elapsed=None))
    decays = min(getattr(subject, "decay", None) or [1]) < 1
    if decays or subject.kind in BY_THE_CLOCK or getattr(subject, "skip_first", None):
        with pytest.raises(InputError, match=r"needs (a time order|dates).*events\.time"):
            subject.check(timeless)
    else:
        np.testing.assert_array_equal(all_scores(subject, timeless), all_scores(subject, train))


def test_works_on_one_user_and_one_item(subject, tmp_path):
    attributes = {"users": {"country": [None]}, "items": {"colour": [None], "tags": [None]}}
    train = with_outside_models(training([[1]], **attributes, folder=tmp_path))
    assert np.isfinite(all_scores(subject, train)).all()


def test_importing_the_kinds_loads_no_heavy_library():
    heavy = {"numba", "duckdb", "implicit", "scipy.linalg"}
    code = f"import sys, factors.kinds; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@for_kinds(FITTED)
def test_a_stored_fit_gives_the_same_scores(subject, train):
    arrays = {name: read_only(a) for name, a in FittedFactor.fit(subject, train).as_arrays().items()}
    blocks = FittedFactor.from_arrays(subject, arrays).score(train.histories)
    np.testing.assert_array_equal([dense(block) for block in blocks], all_scores(subject, train))


@for_kinds(FITTED)
def test_where_is_as_if_the_other_events_were_not_there(subject):
    times, attributes = random_log(1)
    whole = training(times, **attributes, exclude_seen=False)
    filtered = all_scores(subject.with_options({"where": "early"}), whole)
    fewer = training(times * (times < 4), **attributes, exclude_seen=False)
    fewer = replace(fewer, histories=replace(fewer.histories, elapsed=whole.histories.elapsed))
    np.testing.assert_array_equal(filtered, all_scores(subject, fewer))


@for_kinds(WEIGHTED)
def test_weightings_are_variants_and_weights_of_one_change_nothing(subject, train):
    weighted = subject.with_options({"event_weight": ["one", "mood"], "half_life": ["99999w", "1d"]})
    scores = all_scores(weighted, train)
    for options, expected in zip(weighted.variants()[-4:], scores[-4:], strict=True):
        np.testing.assert_array_equal(all_scores(weighted.with_options(options), train), [expected])
    assert not np.allclose(scores[0], scores[1], atol=1e-3)
    even = all_scores(subject.with_options({"event_weight": "one"}), train)
    np.testing.assert_array_equal(even, all_scores(subject, train))


@for_kinds(FITTED)
def test_a_stranger_with_a_users_history_gets_that_users_scores(subject, train):
    subject = subject.with_options(
        {"popularity": {"by": None}, "als": {"iterations": 300}}.get(subject.kind, {})
    )
    known = train.histories.of(np.arange(1, 30, dtype=np.int32))
    score = FittedFactor.fit(subject, train).score
    theirs, strangers = (
        [dense(b) for b in score(h)][-1] for h in (known, replace(known, users=known.users * 0 - 1))
    )
    if subject.kind == "user-knn":  # the user is the stranger's neighbour too, and votes for their own items
        new = known.matrix.toarray() == 0
        theirs, strangers = theirs[new], strangers[new]
    np.testing.assert_allclose(strangers, theirs, atol=0.02 if subject.kind == "als" else 0)


@pytest.mark.parametrize("kind", RELEASED)
def test_without_newer_keys_it_gives_the_scores_of_the_first_release(kind, train):
    """If this fails on purpose, raise the kind's revision."""
    scores = all_scores(example(kind), train).astype(np.float64)
    projection = float(scores.ravel() @ np.cos(np.arange(scores.size)))
    assert (KINDS[kind].revision, projection) == (
        1,
        pytest.approx(RELEASED[kind], rel=1e-3 if KINDS[kind].slow_to_fit else 1e-9),
    )
