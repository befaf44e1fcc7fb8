import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tuner
from tests.candidates import shown, study_of
from tests.studies import made_up_events
from tuner import InputError

WEIGHTS = {"ctr": 0.7, "margin": 0.3}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranking")
    study_of(shown(), folder).fit(WEIGHTS).save(folder / "model")
    return tuner.load(folder / "model")


def with_ties_and_gaps(seed):
    frame = shown(40, seed=seed).sample(frac=1, random_state=seed).reset_index(drop=True)
    return frame.assign(ctr=frame.ctr.round(1).mask(frame.index % 6 == 0), margin=frame.margin.round() - 1)


@pytest.mark.parametrize("scale", ["max", "rank", "reciprocal-rank", "global"])
def test_the_model_and_recommend_give_the_lists_that_were_measured(scale, tmp_path):
    frame = with_ties_and_gaps(0)
    study = study_of(frame, tmp_path, options={"scale": scale})
    study.fit(WEIGHTS).save(tmp_path / "model")
    ranked = tuner.load(tmp_path / "model").rerank(frame)
    first_hits = ranked[ranked.clicked > 0].groupby("request")["rank"].min()
    measured = study.evaluate(WEIGHTS, users="all", metrics=["mrr@100"]).metrics["mrr@100"]
    assert (1 / first_hits).mean() == pytest.approx(measured, abs=1e-9)
    listed = study.recommend(WEIGHTS, candidates=frame.drop(columns=["clicked", "day"]))
    expected = ranked.sort_values(["request", "rank"])[["request", "item", "rank", "score"]]
    assert listed.to_numpy().tolist() == expected.to_numpy().tolist()


def test_a_frame_comes_back_as_its_own_kind_with_all_its_columns(model):
    frame = with_ties_and_gaps(1)
    ranked = model.rerank(frame)
    assert [*ranked.columns] == [*frame.columns, "rank", "score"]
    assert [*ranked.request.unique()] == [*frame.request.unique()]
    pd.testing.assert_frame_equal(ranked.sort_index()[frame.columns], frame)
    for other in (pl.from_pandas(frame), pa.table(frame), frame.convert_dtypes(), frame.astype({"ctr": str})):
        found = model.rerank(other)
        assert (type(found), [*np.asarray(found["item"])]) == (type(other), [*ranked.item])
    assert [*model.rerank(frame.set_index("request")).item] == [*ranked.item]
    pd.testing.assert_frame_equal(model.rerank(frame, k=2), ranked[ranked["rank"] <= 2])
    assert model.rerank(frame[:0]).shape == (0, len(ranked.columns))


@pytest.mark.parametrize("rows", [0, 50])
def test_arrows_string_views_and_record_batches_come_back_as_they_came(model, rows):
    frame = with_ties_and_gaps(1)[:rows]
    texts = pl.from_pandas(frame).with_columns(pl.col("margin").cast(str), tags=pl.concat_list("item"))
    table = texts.to_arrow(compat_level=pl.CompatLevel.newest())
    assert table.schema.field("item").type == pa.string_view()
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    expected = [*model.rerank(frame).item]
    for given in (table, batch):
        found = model.rerank(given)
        assert (type(found), found.schema.types[:-2]) == (type(given), given.schema.types)
        assert found["item"].to_pylist() == [tags[0] for tags in found["tags"].to_pylist()] == expected


def test_scores_are_read_with_the_decimal_mark_of_the_studys_file(model, tmp_path):
    shown().to_csv(path := tmp_path / "shown.csv", sep=";", decimal=",", index=False)
    study_of(path, tmp_path).fit(WEIGHTS).save(tmp_path / "model")
    german, written = tuner.load(tmp_path / "model"), pd.read_csv(path, sep=";")
    expected = [*model.rerank(shown()).score]
    assert [*german.rerank(written).score] == [*model.rerank(written).score] == expected
    unclear = pd.DataFrame({"item": ["a", "b"], "ctr": ["1,250", "2"], "margin": 1})
    assert [*german.rerank(unclear).item] == ["b", "a"]
    with pytest.raises(InputError, match='row 1: "1,250" in column ctr may have decimals or thousands'):
        model.rerank(unclear)


def test_one_list_needs_no_id_and_keeps_its_own_score_column(model):
    frame = pd.DataFrame({"Item": [7, 8, 9], "ctr": [0.1, None, 0.4], "margin": 2.0, "score": [3, 2, 1]})
    ranked = model.rerank(frame)
    assert ([*ranked.Item], [*ranked.score]) == ([9, 7, 8], [1, 3, 2])
    assert [*ranked.blend_score] == pytest.approx(np.array([1, 0.2575, 0.01]) ** 0.7, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item": ["a", "a"]}, 'row 2: the item "a" is in the list "r" twice'),
        ({"item": ["a", None]}, "row 2: item is empty"),
        ({"item": [1.5, 2]}, "The float 1.5 was given as an ID"),
        ({"request": [np.nan, 1]}, "row 1: request is empty"),
        ({"ctr": ["0.5", "high"]}, 'row 2: "high" in column ctr is not a number'),
        ({"ctr": [np.inf, 1]}, 'row 1: "inf" in column ctr is not a finite number'),
    ],
)
def test_a_bad_row_is_named(model, change, message):
    frame = pd.DataFrame({"request": "r", "item": ["a", "b"], "ctr": 0.5, "margin": 1} | change)
    with pytest.raises(InputError, match=message):
        model.rerank(frame)


def test_the_wrong_call_says_which_is_right(model, tmp_path):
    events = pd.DataFrame(made_up_events(), columns=["user", "item", "time"])
    other = tuner.Study(
        {"events": {"data": events}, "factors": {"hot": {"kind": "popularity"}}}, dir=tmp_path
    )
    assert (type(model), hasattr(model, "recommend")) == (tuner.CandidatesModel, False)
    for call, message in [
        (lambda: model.recommend(user="r1"), "call rerank"),
        (lambda: model.rerank(shown().drop(columns="margin")), 'needs one column "margin"'),
        (lambda: model.rerank([{"item": "a"}]), "not a list"),
        (lambda: model.rerank(shown(), k=0), "k is 0"),
        (lambda: other.fit({"hot": 1}).rerank(shown()), "call recommend"),
        (lambda: other.recommend({"hot": 1}, candidates=shown()), r"has \[events\]"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_recommend_reorders_a_new_file_and_never_overwrites_it(tmp_path):
    study, new = study_of(shown(), tmp_path, keys={"where": "day < '2024-01-11'"}), tmp_path / "new.csv"
    assert study.recommend(WEIGHTS, k=1).user.tolist() == [f"r{n}" for n in range(10)]
    frame = shown(300, seed=2).drop(columns=["clicked", "day"])
    frame.to_csv(new, index=False)
    done = study.recommend(WEIGHTS, tmp_path / "out.csv", candidates=new, shares=True)
    assert (done.users, done.rows, pd.read_csv(tmp_path / "out.csv").shape) == (
        300,
        len(frame),
        (len(frame), 6),
    )
    some = study.recommend(WEIGHTS, tmp_path / "out.csv", candidates=new, users=["r7", "nobody"], k=2)
    assert (some.rows, some.remarks()) == (2, ['Lists not in the table: 1, such as "nobody".'])
    with pytest.raises(InputError, match="would be overwritten"):
        study.recommend(WEIGHTS, new, candidates=new)
    with pytest.raises(InputError, match="row 4: request or item is empty"):
        study.recommend(WEIGHTS, candidates=frame.assign(item=frame.item.mask(frame.index == 3)))


def test_serving_imports_nothing_that_only_tuning_needs(model, tmp_path):
    model.save(tmp_path / "model")
    code = """import sys, polars, tuner
frame = polars.DataFrame({"item": ["a", "b"], "ctr": [0.1, 0.2], "margin": [1, 1]})
print(tuner.load("model").rerank(frame)["item"].to_list())
print({"optuna", "sqlalchemy", "duckdb", "plotly"} & set(sys.modules))"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["['b', 'a']", "set()"]
