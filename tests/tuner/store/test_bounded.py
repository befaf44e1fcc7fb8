"""A run drops the stored scores that its study no longer needs, and nobody else's."""

import pytest

from tests.studies import Study, write_study
from tuner.store.locking import sharing


def week(folder, seed, **options):
    return Study(write_study(folder, trials=3, users=60, items=40, seed=seed), **options)


def test_a_run_drops_the_scores_of_earlier_data(tmp_path):
    old = week(tmp_path, 1)
    report = old.run(workers=1)
    new = week(tmp_path, 2)
    new.run(workers=1)
    assert (new.clean(dry_run=True), new.build(workers=1).built) == ([], [])
    assert old.report().as_json() == report.as_json()  # A study that is still open computes them again.


def test_nothing_is_dropped_while_another_run_uses_the_store(tmp_path):
    old = week(tmp_path, 1)
    old.run(workers=1)
    with sharing(old.store.folder):
        week(tmp_path, 2).run(workers=1)
    assert old.build(workers=1).built == []


@pytest.mark.parametrize("other_file", ["shop/other.toml", "elsewhere/shop.toml"])
def test_another_study_file_of_the_same_name_keeps_its_scores(tmp_path, other_file):
    shared, path = tmp_path / "all", tmp_path / other_file
    text = week(path.parent, 1).path.read_text().replace("events.csv", "other.csv")
    (path.parent / "events.csv").rename(path.parent / "other.csv")
    path.write_text(f'name = "shop"\n{text}')
    Study(path, dir=shared).run(workers=1)
    week(tmp_path / "shop", 2, dir=shared).run(workers=1)
    assert Study(path, dir=shared).build(workers=1).built == []
