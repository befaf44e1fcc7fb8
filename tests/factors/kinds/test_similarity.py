import pytest

from factors.kinds.knn.neighbors import cosine, loglikelihood, x_log_x_table


def of_table(both, first, second, neither):
    return loglikelihood(both, both + first, both + second, x_log_x_table(both + first + second + neither))


@pytest.mark.parametrize(
    ("table", "ratio"),
    [
        ((1, 0, 0, 1), 2.772589),
        ((10, 0, 0, 10), 27.72589),
        ((5, 1995, 0, 100000), 39.33052),
        ((1000, 1995, 1000, 100000), 4730.737),
    ],
)
def test_mahouts_log_likelihood_ratios(table, ratio):
    assert 1 / (1 - of_table(*table)) - 1 == pytest.approx(ratio, rel=1e-6)


@pytest.mark.parametrize(
    ("table", "similarity"),
    [((2, 1, 1, 1), 0.1216072703), ((2, 2, 1, 0), 0.5423213661), ((3, 0, 0, 2), 0.8706358464)],
)
def test_mahouts_similarities(table, similarity):
    assert of_table(*table) == pytest.approx(similarity, abs=1e-9)


def test_equal_similarities_are_the_same_number():
    for size in range(7, 60):
        assert len({cosine(shared, size, 2 * shared**2, 0.0) for shared in range(1, 8)}) == 1
        assert of_table(3, size, 11, 500) == of_table(3, 11, size, 500) == of_table(size, 3, 500, 11)
        assert of_table(3, 3 * size, 7, 7 * size) == 0
