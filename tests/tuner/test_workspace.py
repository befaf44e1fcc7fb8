"""What a study's files, stores and trials are known by."""

import ntpath
import shutil

import pandas as pd
import pytest

from tests.studies import (
    FACTORS,
    Study,
    call_command,
    dated_events,
    made_up_events,
    write_events,
    write_study,
)
from tuner import InputError


def with_scores(folder, path):
    factors = f'{FACTORS}\n[factors.mine]\nkind = "scores"\npath = "{path}"'
    study = write_study(folder, factors=factors, trials=3, users=60)
    (folder / path).write_text("user,item,score\n" + "".join(f"u{n},i{n},1\n" for n in range(60)))
    return Study(study)


def test_the_split_never_overwrites_an_input(tmp_path):
    study = with_scores(tmp_path, "test.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"test\.csv is an input of the study"):
        study.write_split(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "train.csv").symlink_to(tmp_path / "events.csv")
    with pytest.raises(InputError, match=r"train\.csv is an input of the study"):
        study.write_split(tmp_path / "out")
    assert {path: path.read_bytes() for path in before} == before


def test_an_input_is_known_under_another_name_and_before_it_exists(tmp_path):
    study = Study(write_study(tmp_path, users=20))
    (tmp_path / "alias.csv").hardlink_to(tmp_path / "events.csv")
    for name in ("alias.csv", ".tuner/trials.db"):
        with pytest.raises(InputError, match="is an input of the study"):
            study.report(csv=tmp_path / name)


def test_moved_scores_and_reordered_events_keep_their_trials(tmp_path):
    with_scores(tmp_path, "old.csv").run(workers=1)
    moved = with_scores(tmp_path, "new.csv")
    write_events(tmp_path / "events.csv", reversed(made_up_events(users=60)))
    assert moved.status()["finished"]


def test_studies_of_one_name_that_share_a_folder_keep_their_own_stores(tmp_path):
    first, second = (Study(write_study(tmp_path / str(n), seed=n), dir=tmp_path / "all") for n in range(2))
    first.build(workers=1)
    assert second.clean() == []
    assert first.build(workers=1).built == []


def test_the_store_may_be_on_another_drive(tmp_path, monkeypatch):
    study = Study(write_study(tmp_path, users=20), dir=tmp_path / "elsewhere")
    with monkeypatch.context() as patch:
        patch.setattr("os.path.relpath", lambda *_: ntpath.relpath("C:/study", "D:/store"))
        store = study.store
    assert store.folder.parent == tmp_path / "elsewhere" / "stores"


def test_a_moved_folder_keeps_its_store_and_trials(tmp_path):
    Study(write_study(tmp_path / "here", trials=3)).run(workers=1)
    moved = Study(shutil.move(tmp_path / "here", tmp_path / "there") / "shop.toml")
    assert (moved.build(workers=1).built, moved.status()["finished"]) == ([], True)


def test_an_export_from_another_split_is_pointed_out(tmp_path, capsys):
    study, weights = Study(write_study(tmp_path, trials=3)), tmp_path / "weights.json"
    study.run(workers=1)
    study.export(weights)
    assert "another split" not in call_command(capsys, "evaluate", study.path, "--weights", weights).stderr
    write_study(tmp_path, more="[split]\nseed = 1")
    assert "another split" in call_command(capsys, "evaluate", study.path, "--weights", weights).stderr


def test_recommending_on_new_events_needs_no_split(tmp_path):
    study = Study(write_study(tmp_path, users=20, more='[split]\nkind = "time"\nat = 999'))
    assert study.recommend({"pop": 1, "next": 1}, tmp_path / "lists.csv", k=3).rows == 60


@pytest.mark.parametrize(
    ("events", "refused", "allowed"),
    [
        ("log", "log/new/lists.csv", "log/_out/lists.csv"),
        ("log/*.csv", "log/lists.csv", "log/new/lists.csv"),
        ("l*", "log/lists.csv", "out/lists.csv"),
        ("**/*.csv", "lists.csv", "log/lists.parquet"),
    ],
)
def test_no_output_becomes_a_part_of_the_log(tmp_path, events, refused, allowed):
    write_study(tmp_path / "log", users=20)
    study = Study({"events": {"path": events}, "factors": {"pop": {"kind": "popularity"}}}, data=tmp_path)
    with pytest.raises(InputError, match="would be read next time"):
        study.recommend({"pop": 1}, tmp_path / refused)
    assert study.output(tmp_path / allowed)


def test_the_split_keeps_the_other_columns_on_request(tmp_path):
    rows = [(*row, f"={n}+1" if n % 2 else "") for n, row in enumerate(dated_events(users=60))]
    events = pd.DataFrame(rows, columns=["who", "item", "at", "event", "rating", "user"])
    table = {
        "events": {"data": events, "user": "who", "time": "at"},
        "factors": {"p": {"kind": "popularity"}},
    }
    study = Study(table, dir=tmp_path / "store")
    study.write_split(tmp_path / "plain")
    study.write_split(tmp_path / "full", all_columns=True)
    for name in ("train.csv", "test-train.csv", "final-train.csv"):
        plain, full = (pd.read_csv(tmp_path / folder / name) for folder in ("plain", "full"))
        assert list(full) == ["user", "item", "time", "event", "rating", "user in the log"]
        assert full[["user", "item", "time"]].equals(plain)
    written = full[["user", "item", "event", "rating"]].to_numpy().tolist()
    assert sorted(written) == sorted(events[["who", "item", "event", "rating"]].to_numpy().tolist())
    assert full["user in the log"].str.startswith("'=").sum() == len(rows) // 2
