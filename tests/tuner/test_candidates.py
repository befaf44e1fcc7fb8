"""A study of candidates, from its table to its verdict."""

import numpy as np
import pytest
import pytrec_eval

from factors.data import tie_key
from tests.candidates import PLANTED, shown, study_of
from tests.oracle import scaled_from_outside
from tuner import InputError, Study

TREC = {
    "ndcg@5": "ndcg_cut_5",
    "map@5": "map_cut_5",
    "recall@5": "recall_5",
    "precision@5": "P_5",
    "hit@5": "success_5",
    "mrr@100": "recip_rank",
}


def trec_means(frame, scores):
    def by_list(values):
        lists = frame.loc[values.index].groupby("request")
        return {name: dict(zip(rows.item, values[rows.index].tolist(), strict=True)) for name, rows in lists}

    found = pytrec_eval.RelevanceEvaluator(by_list(frame.clicked), {*TREC.values()}).evaluate(by_list(scores))
    return {ours: np.mean([of_list[theirs] for of_list in found.values()]) for ours, theirs in TREC.items()}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    search = {"trials": 300, "combinations": [[*PLANTED]]}
    study = study_of(
        shown(400), tmp_path_factory.mktemp("planted"), PLANTED, keys={"time": "day"}, search=search
    )
    return study, study.run(workers=1)


@pytest.mark.parametrize("scale", ["max", "rank", "reciprocal-rank"])
def test_metrics_agree_with_pytrec_eval(scale, tmp_path):
    frame, weights = shown(), {"ctr": 0.40625, "noise": 0.59375}
    frame["ctr"] = frame.ctr.mask(frame.index % 5 == 0) - 0.3
    frame["noise"] *= 1000
    scores = 0
    for name, weight in weights.items():
        lists = frame[name].fillna(-np.inf).groupby(frame.request)
        scores += weight * np.log(lists.transform(lambda raw: scaled_from_outside(raw, scale, 0.01)))
    study = study_of(frame, tmp_path, weights, options={"scale": scale}, ap_divisor="relevant")
    found = study.evaluate(weights, users="all", metrics=[*TREC])
    assert found.metrics == pytest.approx(trec_means(frame, scores), abs=1e-9)


def test_rows_with_no_score_were_not_retrieved(tmp_path):
    frame = shown(200).assign(other=np.nan)
    lost = (frame.index % 3 == 0) | (frame.request == "r5") | ((frame.request == "r6") & (frame.clicked > 0))
    frame.loc[lost, ["ctr", "day"]] = np.nan
    study = study_of(frame, tmp_path, ["other", "ctr"], keys={"time": "day"}, ap_divisor="relevant")
    found = study.evaluate({"ctr": 1}, users="all", metrics=[*TREC])
    assert found.metrics == pytest.approx(trec_means(frame, frame.ctr[~lost]), abs=1e-9)
    report = study.run(workers=1)
    assert study.evaluate(report.best).metrics["ndcg@10"] == report.best.tune
    assert report.data["users_left_out"]["no_score"] == 1
    study.report(html=tmp_path / "report.html")
    listed = study.recommend({"ctr": 1}, k=100)
    assert set(zip(listed.user, listed.item, strict=True)) == {*map(tuple, frame[~lost].to_numpy()[:, :2])}


def test_a_planted_formula_is_recovered(planted):
    _, report = planted
    assert report.outcome == "gain"
    weights = dict.fromkeys(PLANTED, 0) | report.best.weight_set.weights
    assert weights == pytest.approx(PLANTED, abs=0.03)
    assert report.best.test > 0.99 > 0.9 > report.baseline.test


def test_the_search_scores_as_a_plain_ranking_does(planted):
    study, report = planted
    for result in report.combinations:
        assert study.evaluate(result).metrics["ndcg@10"] == result.tune


def test_the_report_the_export_and_the_housekeeping_work(planted, tmp_path):
    study, report = planted
    study.report(html=tmp_path / "report.html", csv=tmp_path / "report.csv")
    page = (tmp_path / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]
    assert "short and long lists" in page and "test lists" in page and "user" not in page.lower()
    study.export(tmp_path / "weights.json")
    elsewhere = study_of(shown(400), tmp_path, ["ctr"], keys={"time": "day"})
    found = elsewhere.evaluate(tmp_path / "weights.json", users="test")
    assert found.metrics["ndcg@10"] == report.recommended.test
    assert (study.status()["finished"], study.clean()) == (True, [])
    with pytest.raises(InputError, match="candidates"):
        study.write_split(tmp_path)


def test_ties_follow_neither_the_rows_nor_the_labels(tmp_path):
    frame = shown().sort_values("clicked", ascending=False).assign(flat=0.5, empty=np.nan)
    in_tie_order = -frame.item.map(tie_key).rank()
    study = study_of(frame, tmp_path, ["flat", "empty"], ap_divisor="relevant")
    for name in ("flat", "empty"):
        found = study.evaluate({name: 1}, users="all", metrics=[*TREC]).metrics
        assert found == pytest.approx(trec_means(frame, in_tie_order), abs=1e-9)


@pytest.mark.parametrize(("prefer", "sign"), [("high", 1), ("low", -1)])
def test_a_column_alone_ranks_as_it_sorts_with_empty_cells_and_masks_last(prefer, sign, tmp_path):
    frame = shown()
    own = (frame.ctr - 0.5) ** 9  # far closer together than a log score can tell
    last = frame.groupby("request").cumcount() == 0
    frame["own"] = own.mask(last, np.where(frame.index % 2, np.nan, -1e9))
    study = study_of(frame, tmp_path, ["own", "ctr"], options={"prefer": prefer}, ap_divisor="relevant")
    found = study.evaluate({"own": 1}, users="all", metrics=[*TREC]).metrics
    assert found == pytest.approx(trec_means(frame, (sign * own).mask(last, -1).rank()), abs=1e-9)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"events": {"path": "events.csv"}}, r"\[events\] can't go with \[candidates\]"),
        ({"factors": {"hot": {"kind": "popularity"}}}, 'use kind = "column"'),
        ({"factors": {"own": {"kind": "column", "column": "Clicked"}}}, "its column is the label"),
        ({"split": {"n": 3}}, "split.n is for events"),
        ({"split": {"kind": "last"}}, 'split "forward"'),
    ],
)
def test_what_is_for_events_is_refused(tables, message, tmp_path):
    with pytest.raises(InputError, match=message):
        study_of(shown(), tmp_path, **tables)


def test_a_column_needs_candidates():
    with pytest.raises(InputError, match=r"needs \[candidates\]"):
        Study({"events": {"path": "events.csv"}, "factors": {"ctr": {"kind": "column"}}})


def test_check_measures_exported_weights_on_the_lists_that_came_since(tmp_path):
    frame, keys = shown(200), {"time": "day"}
    before = study_of(frame[frame.day < "2024-04-10"], tmp_path, keys=keys)
    before.run(workers=1)
    before.export(tmp_path / "weights.json")
    with pytest.raises(InputError, match="Add newer candidates"):
        before.check(tmp_path / "weights.json")
    kept = study_of(frame, tmp_path, keys=keys).check(tmp_path / "weights.json", workers=1)
    assert (kept.since, kept.users, kept.advice) == ("2024-04-10", 100, "inconclusive")
    drifted = frame.assign(ctr=frame.ctr.where(frame.day < "2024-04-10", frame.noise))
    assert (
        study_of(drifted, tmp_path, keys=keys).check(tmp_path / "weights.json", workers=1).advice == "retune"
    )
    with pytest.raises(InputError, match=r"Set candidates\.time"):
        study_of(frame, tmp_path).check(tmp_path / "weights.json")


@pytest.mark.parametrize(("mask", "options"), [(-1e9, {}), (-3e38, {}), (-1, {"missing": -1})])
def test_rows_with_only_masks_were_not_retrieved(tmp_path, mask, options):
    frame = shown(60)
    lost = frame.index % 3 == 0
    frame.loc[lost, "ctr"] = mask
    study = study_of(frame, tmp_path, ["ctr"], options=options, ap_divisor="relevant")
    found = study.evaluate({"ctr": 1}, users="all", metrics=[*TREC])
    assert found.metrics == pytest.approx(trec_means(frame, frame.ctr[~lost]), abs=1e-9)
    assert len(study.recommend({"ctr": 1}, k=100)) == np.sum(~lost)


def test_a_query_may_not_work_out_a_score_from_later_labels(tmp_path):
    keys = {"time": "day", "query": "SELECT *, avg(clicked) OVER (PARTITION BY item) AS rate FROM rows"}
    with pytest.raises(InputError, match='works out "rate" from later rows'):
        study_of(shown(), tmp_path, ["rate"], keys=keys).evaluate({"rate": 1})
