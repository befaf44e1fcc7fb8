import numpy as np
import pytest

from tuner.spec.weights import WEIGHT_STEPS, rounded


@pytest.mark.parametrize("seed", range(5))
def test_rounding_keeps_the_ratios_and_is_final(seed):
    random = np.random.default_rng(seed)
    for _ in range(200):
        raw = random.exponential(size=random.integers(1, 33)) ** 4
        weights = {f"f{n}": weight for n, weight in enumerate(raw * 10.0 ** random.integers(-300, 300))}
        found = rounded(weights | {"nothing": 0})
        assert sum(found.values()) == 1
        assert all((weight * WEIGHT_STEPS).is_integer() for weight in found.values())
        assert [found[name] for name in weights] == pytest.approx(raw / raw.sum(), abs=1 / WEIGHT_STEPS)
        assert found["nothing"] == 0
        assert rounded(found) == rounded(dict(reversed(found.items()))) == found
        assert min(rounded(weights, least_steps=1).values()) > 0
