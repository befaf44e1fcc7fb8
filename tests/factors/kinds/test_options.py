import sys
from types import SimpleNamespace

import psutil
import pytest
from pydantic import ValidationError

from factors import memory
from factors.errors import InputError
from tests.factors.kinds.logs import factor, random_log, training


@pytest.fixture
def train():
    times, attributes = random_log(0)
    return training(times, items=attributes["items"])


def test_neighbourhood_sizes_are_kept_ascending():
    assert factor("user-knn", neighbors=["all", 200, "30", 200]).neighbors == (30, 200, "all")


def test_a_list_of_attributes_is_not_searched():
    assert factor("affinity", attribute=["tags", "colour"]).variants() == [{"decay": 1}]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("user-knn", {"neighbors": 0}, "0 is not a neighbourhood size"),
        ("user-knn", {"similarity": "loglikelihood", "decay": 0.5}, "decay applies to"),
        ("item-knn", {"similarity": "loglikelihood", "damping": 1}, "damping applies to"),
        ("popularity", {"half_life": "0%"}, "not a share of the events"),
        ("item-knn", {"half_life": "5%"}, "not a length of time"),
        ("user-knn", {"neighbors": [5, "every"]}, "'every' is not a neighbourhood size"),
        ("user-knn", {"neighbors": True}, "True is not a neighbourhood size"),
        ("user-knn", {"neighbours": 5}, 'Did you mean "neighbors"'),
        ("item-knn", {"similarity": "loglikelihood", "shrink": 5}, "shrink applies to"),
        ("transitions", {"decay": 1.5}, "less than or equal to 1"),
        ("ease", {"l2": 1e39}, "less than or equal to"),
        ("scores", {}, "set path to a file"),
        ("scores", {"path": "a.csv", "function": print}, "only one"),
    ],
)
def test_bad_options(kind, options, message):
    with pytest.raises(ValidationError, match=message):
        factor(kind, **options)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("popularity", {"by": "country"}, r'users have no attribute "country"\. Add a \[users\] table'),
        ("affinity", {"attribute": ["tags", "color"]}, 'no attribute "color". Did you mean "colour"'),
        ("queues", {"attribute": "size"}, "Choose from colour, tags"),
    ],
)
def test_missing_attributes(train, kind, options, message):
    with pytest.raises(InputError, match=message):
        factor(kind, **options).check(train)


def test_als_says_how_to_install_its_extra(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "implicit", None)
    with pytest.raises(InputError, match="pip install implicit"):
        factor("als").check(train)


def test_als_refuses_a_confidence_that_overflows(train):
    with pytest.raises(InputError, match=r"overflows with confidence = 1e\+30"):
        factor("als", confidence=1e30).fit(train)


def test_ease_refuses_more_items_than_fit_in_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2e9))
    wide = training([[1] + [0] * 19_999])
    factor("ease", l2=[10, 100]).check(wide)  # a finished study needs no memory
    with pytest.raises(InputError, match=r"needs 2\.1 GB of memory for 20,000 items, and 2\.0 GB is free"):
        factor("ease", l2=[10, 100]).fit(wide)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/elsewhere", "memory/memory.limit_in_bytes")],
)
def test_ease_heeds_the_limit_of_a_container(membership, file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("1000\n")
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    with pytest.raises(InputError, match=r"and 0\.0 GB is free"):
        factor("ease").fit(training([[1, 1]]))


def test_ease_refuses_an_l2_too_small_to_invert():
    with pytest.raises(InputError, match="Raise l2"):
        factor("ease", l2=1e-12).fit(training([[1, 1, 1]]))
