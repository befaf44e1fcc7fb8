"""More mapped files than a process may have open, which on macOS is 256."""

import os
import resource

import numpy as np
import psutil
import pytest

import tuner
from tests.studies import Study, write_study
from tuner import WeightSet
from tuner.store.arrayfile import read_arrays, write_arrays

SPARE_DESCRIPTORS, FILES = 40, 60
USERS, ITEMS = 40, 30


@pytest.fixture
def few_descriptors():
    """Leaves fewer descriptors than there are files, however many this process has open already."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = [os.open(os.devnull, os.O_RDONLY) for _ in range(SPARE_DESCRIPTORS)]
    for descriptor in spare:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(spare) + 1, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_study_of_many_variants_runs_and_many_models_load(tmp_path, few_descriptors):
    factors = f'[factors.ucf]\nkind = "user-knn"\nneighbors = {list(range(1, FILES + 1))}'
    study = Study(write_study(tmp_path, factors=factors, users=USERS, items=ITEMS))
    assert study.run(workers=1).trials == FILES

    fitted = study.fit(WeightSet({"ucf": 1}, {"ucf": {"neighbors": 10}}))
    fitted.save(tmp_path / "model")
    models = [tuner.load(tmp_path / "model") for _ in range(FILES)]
    assert all(model.recommend(user="u1") == fitted.recommend(user="u1") for model in models)


def test_a_factor_may_list_many_matrices(tmp_path, few_descriptors):
    random, paths = np.random.default_rng(0), [f"epoch-{n}.npy" for n in range(FILES)]
    for path in paths:
        np.save(tmp_path / path, random.random((USERS, ITEMS), np.float32))
    (tmp_path / "users.txt").write_text("".join(f"u{n}\n" for n in range(USERS)))
    (tmp_path / "items.txt").write_text("".join(f"i{n}\n" for n in range(ITEMS)))
    factors = (
        f'[factors.mine]\nkind = "scores"\npath = {paths}\nuser_ids = "users.txt"\nitem_ids = "items.txt"'
    )
    study = Study(write_study(tmp_path, factors=factors, users=USERS, items=ITEMS))
    assert study.run(workers=1).trials == FILES


def test_a_file_stays_mapped_until_its_last_view_goes(tmp_path):
    def is_mapped():
        return str(tmp_path / "arrays") in {mapping.path for mapping in psutil.Process().memory_maps()}

    write_arrays(tmp_path / "arrays", "key", {"numbers": np.arange(5)})
    view = read_arrays(tmp_path / "arrays", "key")[0]["numbers"][3:]
    assert is_mapped() and view.tolist() == [3, 4]
    del view
    assert not is_mapped()
