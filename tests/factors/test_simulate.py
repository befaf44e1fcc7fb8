"""The simulated log and the demo."""

from collections import Counter

import numpy as np
import pytest

from factors.errors import InputError
from factors.simulate import write_demo, write_nameling
from tests.factors.study_files import STUDIES, checked_split, read_study


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo") / "new")


def test_the_log_has_the_size_and_form_asked_for(tmp_path):
    write_nameling(tmp_path, users=300, names=400, rows=4000, seed=1)
    rows = [line.split("\t") for line in (tmp_path / "activity.tsv").read_text(encoding="utf-8").splitlines()]
    users, activities, _, times = zip(*rows, strict=True)
    names = [name for _, activity, name, _ in rows if activity != "LINK_CATEGORY_SEARCH"]
    counts = Counter(name.lower() for name in names)
    assert (len(set(users)), len(counts), len(rows), len(set(activities))) == (300, 400, 4000, 5)
    assert len(set(names)) > len(counts)  # mixed case
    assert sum(count for _, count in counts.most_common(40)) > len(names) / 2
    assert list(times) == sorted(times, key=int)


def test_most_users_overlap(tmp_path):
    write_nameling(tmp_path, users=3000, names=850, rows=25_800)  # a twentieth of the challenge's size
    matrix = (
        checked_split(STUDIES / "nameling.toml", tmp_path, tune_users=10, test_users=10).tune[0].train.matrix
    )
    assert (matrix @ matrix.T).nnz > matrix.shape[0] ** 2 / 2


def test_the_seed_decides_the_log(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        write_nameling(tmp_path / name, users=20, names=30, rows=100, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_the_demo_is_the_papers_study(demo):
    ours, papers = read_study(demo), read_study(STUDIES / "nameling.toml")
    for key in ("metric", "events", "users", "factors"):
        assert ours[key] == papers[key]
    assert "simulated" in ours["name"]


def test_the_demos_users_lean_to_a_gender_and_a_length(demo):
    train = checked_split(demo, demo.parent).tune[0].train
    sizes = train.matrix.sum(axis=1)
    for name in ("gender", "short"):
        owned = train.matrix @ (train.item_attributes[name].codes == 0)
        share = owned.sum() / sizes.sum()
        assert np.var(owned - share * sizes) > 2 * share * (1 - share) * sizes.mean()  # twice chance's spread


def test_the_papers_study_reads_the_simulated_files(demo):
    folds = checked_split(STUDIES / "nameling.toml", demo.parent, test_users=500)
    assert len(folds.tune[0].requests.rows) == 1000
    assert all(item == item.lower() for item in folds.tune[0].train.item_ids)
    assert 0.9 < folds.tune[0].train.allowed.mean() < 1


def test_the_demo_can_be_written_again_but_overwrites_nothing(demo, tmp_path):
    assert write_demo(demo.parent) == demo
    (tmp_path / "namelist.txt").write_text("Mine\n")
    with pytest.raises(InputError, match=r"namelist\.txt: exists with other content"):
        write_demo(tmp_path)
    with pytest.raises(InputError, match="Choose another place"):
        write_demo(tmp_path / "namelist.txt")
    assert contents(tmp_path) == {"namelist.txt": b"Mine\n"}
