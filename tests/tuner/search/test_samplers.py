import logging
import math
import random
from importlib import import_module
from itertools import product

import numpy as np
import pytest

from tuner.search.run import SAMPLERS
from tuner.search.samplers.grid import finest_steps, grid
from tuner.search.samplers.repeats import without_repeats
from tuner.spec.space import SamplerContext, Space
from tuner.spec.weights import WeightSet

SIZES = (20, 50, 200, 500, 2000, "all")
SPACE = Space.of({"a": {}, "b": {"neighbors": SIZES}, "c": {}})

each_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def search(sampler, score, budget, *, space=SPACE, start=None, seed=0, tried=(), repeats=True):
    """The points that the sampler proposes within the budget."""
    context = SamplerContext(space, start or space.even(), np.random.default_rng(seed), budget, tried)
    generations = import_module(SAMPLERS[sampler]).sample(context)
    if not repeats:
        generations = without_repeats(generations, space, [])
    points, scores = [], None
    while len(points) < budget:
        try:
            generation = generations.send(scores)
        except StopIteration:
            break
        points += generation
        scores = [score(point) for point in generation]
    return points[:budget]


def size_of(point):
    return point.options["b"]["neighbors"]


def hill(point):
    """Highest at weights of 0.6, 0.3 and 0.1, with 500 neighbours."""
    distance = math.dist(point.weights.values(), (0.6, 0.3, 0.1))
    return 1 / (1 + distance + 0.2 * abs(SIZES.index(size_of(point)) - SIZES.index(500)))


def identities(points):
    return [repr(point.reduced()) for point in points]


@pytest.mark.parametrize(
    "sampler, budget, tolerance",
    [("cma", 600, 0.005), ("tpe", 120, 0.1), ("grid", 600, 0.06), ("random", 600, 0.1)],
)
def test_a_planted_optimum_is_found(sampler, budget, tolerance):
    best = max(search(sampler, hill, budget), key=hill)
    assert size_of(best) == 500
    assert list(best.weights.values()) == pytest.approx([0.6, 0.3, 0.1], abs=tolerance)


@each_sampler
def test_the_seed_alone_decides_the_points(sampler):
    first, again, other = (search(sampler, hill, 40, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert (first == other) == (sampler == "grid")


@each_sampler
def test_no_global_generator_file_or_output_is_touched(sampler, tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("optuna"), "handlers", [caplog.handler])
    before = repr(np.random.get_state()), random.getstate()
    search(sampler, hill, 40)
    assert (repr(np.random.get_state()), random.getstate()) == before
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


@pytest.mark.parametrize("sampler, budget", [("cma", 600), ("tpe", 40), ("random", 600)])
def test_weights_stay_above_zero_when_zero_is_best(sampler, budget):
    start = WeightSet({"a": 1.0, "b": 0.0, "c": 0.0}, {"b": {"neighbors": 20}})
    for point in search(sampler, lambda point: point.weights["a"], budget, start=start):
        assert point.support == SPACE.factors
        assert sum(point.weights.values()) == 1


def test_cma_keeps_proposing_new_generations_on_a_flat_score():
    points = search("cma", lambda point: 0.0, 3200)
    assert len(points) == 3200
    assert len(set(identities(points[-320:]))) > 300


@pytest.mark.parametrize("seed", range(5))
def test_cma_finds_a_tiny_weight_beside_its_start(seed):
    def score(point):
        return 1 / (1 + abs(math.log(point.weights["b"] / 0.002)))

    space = Space.of({"a": {}, "b": {}})
    points = search("cma", score, 200, space=space, start=WeightSet({"a": 1.0, "b": 0.0}), seed=seed)
    assert max(points, key=score).weights["b"] == pytest.approx(0.002, rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_cma_leaves_a_list_value_that_is_only_better_than_its_neighbours(seed):
    space = Space.of({"a": {}, "b": {"neighbors": tuple(range(1, 21))}})

    def score(point):
        by_size = 1.01 if size_of(point) == 20 else 1 / size_of(point)
        return by_size / (1 + abs(point.weights["a"] - 0.8))

    assert size_of(max(search("cma", score, 600, space=space, seed=seed), key=score)) == 20


def test_skipping_repeats_leaves_a_short_search_and_the_samplers_path_as_they_are():
    def score(point):
        return 1 / (1 + abs(point.weights["a"] - 0.999))

    space = Space.of({"a": {}, "b": {}})
    plain = identities(search("cma", score, 6000, space=space))
    skipping = identities(search("cma", score, 1500, space=space, repeats=False))
    assert len(set(plain[:600])) < 600 and skipping[:1000] == plain[:1000]
    assert list(dict.fromkeys(skipping)) == list(dict.fromkeys(plain))[: len(set(skipping))]
    assert len(set(skipping) - set(skipping[:1024])) == 1500 - 1024


LISTS = Space.of({"a": {"floor": (0.1, 0.2)}, "b": {"neighbors": (5, 9, "all"), "shrink": (0, 1)}, "c": {}})


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 10])
def test_the_grid_has_every_point_once(steps):
    shares = [cut for cut in product(range(steps + 1), repeat=3) if sum(cut) == steps]
    choices = list(product(range(2), range(3), range(2)))
    expected = {repr(LISTS.point(*pair, inside=False).reduced()) for pair in product(shares, choices)}
    assert sorted(identities(grid(LISTS, steps))) == sorted(expected)


@pytest.mark.parametrize("space", [SPACE, LISTS, Space.of({name: {} for name in "abcde"})])
@pytest.mark.parametrize("steps", [2, 3, 6])
def test_the_grid_is_the_finest_that_fits_the_budget(space, steps):
    n_points = len(list(grid(space, steps)))
    assert finest_steps(space, n_points) == steps
    assert finest_steps(space, n_points - 1) == steps - 1


def test_the_grid_skips_what_was_tried():
    points = search("grid", hill, 200)
    assert search("grid", hill, 200, tried=points[::2]) == points[1::2]


def test_a_small_budget_for_one_factor_sees_some_of_each_list():
    space = Space.of({"b": {"neighbors": SIZES, "shrink": tuple(range(20))}})
    assert len({size_of(point) for point in search("grid", lambda point: 0.0, 20, space=space)}) > 3
