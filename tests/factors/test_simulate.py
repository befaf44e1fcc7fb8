"""The simulated log, the demo, and the study files with their conversions."""

import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from factors.errors import InputError
from factors.inputs.log import read_log
from factors.inputs.options import DataOptions
from factors.inputs.splitting import split_log
from factors.kinds import KINDS
from factors.simulate import write_demo, write_nameling

STUDIES = Path(__file__).parents[2] / "studies"


def read_study(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def checked_split(path, folder, **split_changes):
    study = read_study(path)
    study["split"] |= split_changes
    options = DataOptions(**{key: study[key] for key in DataOptions.model_fields if key in study})
    split, _ = split_log(read_log(options, folder))
    for definition in study["factors"].values():
        KINDS[definition["kind"]](**definition).check(split.train)
    return split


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
    matrix = checked_split(STUDIES / "nameling.toml", tmp_path, tune_users=10, test_users=10).train.matrix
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
    train = checked_split(demo, demo.parent).train
    sizes = train.matrix.sum(axis=1)
    for name in ("gender", "short"):
        owned = train.matrix @ (train.item_attributes[name].codes == 0)
        share = owned.sum() / sizes.sum()
        assert np.var(owned - share * sizes) > 2 * share * (1 - share) * sizes.mean()  # twice chance's spread


def test_the_papers_study_reads_the_simulated_files(demo):
    split = checked_split(STUDIES / "nameling.toml", demo.parent, test_users=500)
    assert len(split.tune.users) == 1000
    assert all(item == item.lower() for item in split.train.item_ids)
    assert 0.9 < split.train.allowed.mean() < 1


def test_the_demo_can_be_written_again_but_overwrites_nothing(demo, tmp_path):
    assert write_demo(demo.parent) == demo
    (tmp_path / "namelist.txt").write_text("Mine\n")
    with pytest.raises(InputError, match=r"namelist\.txt: exists with other content"):
        write_demo(tmp_path)
    with pytest.raises(InputError, match="Choose another place"):
        write_demo(tmp_path / "namelist.txt")
    assert contents(tmp_path) == {"namelist.txt": b"Mine\n"}


@pytest.mark.parametrize("name", sorted({path.stem for path in STUDIES.glob("*.toml")} - {"nameling"}))
def test_a_study_reads_its_public_data(name, shared_data):
    split = checked_split(STUDIES / f"{name}.toml", shared_data / name)
    assert min(len(split.tune.users), len(split.test.users)) > 500


SEQUENCES = "1 1 2 3 4 5\n2 5 4 3 2 1\n"
TAGS = '{"1": [7, 8], "2": [8], "3": [9], "4": [9], "5": [7]}'
INVOICES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
1,1,TIN CUP,6,9/13/2011 8:26,2.55,1,Iceland
2,2,"CUP, RED",1,9/30/2011 10:00,1.25,2,Malta
3,2,"CUP, RED",2,10/2/2011 9:41,1.25,1,Iceland
4,1,TIN CUP,2,11/1/2011 9:41,2.55,2,Malta
"""
DOWNLOADS = {
    "amazon-beauty": ({"Beauty.txt": SEQUENCES, "Beauty_item2attributes.json": TAGS}, {"1": "5", "2": "1"}),
    "amazon-home": ({"Home.txt": SEQUENCES}, {"1": "45", "2": "12"}),
    "amazon-sports": (
        {"Sports_and_Outdoors.txt": SEQUENCES, "Sports_and_Outdoors_item2attributes.json": TAGS},
        {"1": "45", "2": "12"},
    ),
    "citeulike-a": (
        {"cf-train-10-users.dat": "2 0 1\n1 1\n1 3\n", "cf-test-10-users.dat": "1 3\n0\n2 0 1\n"},
        {"0": "3", "2": "01"},
    ),
    "online-retail": ({"data.csv": INVOICES}, {"1": "2", "2": "1"}),
}


def convert(name, folder):
    command = [sys.executable, STUDIES / "convert.py", name, folder, folder / "data"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_study_reads_its_converted_download(name, tmp_path):
    files, held_out = DOWNLOADS[name]
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    assert convert(name, tmp_path).returncode == 0
    split = checked_split(STUDIES / f"{name}.toml", tmp_path / "data", tune_users=1, test_users=1)
    users, items = split.train.user_ids, split.train.item_ids
    groups = (split.tune, split.test)
    assert {users[g.users[0]]: "".join(sorted(items[i] for i in g.items)) for g in groups} == held_out


def test_a_missing_download_is_named(tmp_path):
    result = convert("amazon-home", tmp_path)
    assert result.returncode == 2
    assert "Home.txt: No such file" in result.stderr
