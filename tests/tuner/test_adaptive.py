"""The adaptive blend, from the fit to the served model."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tuner
from factors.fitting import FittedFactor
from tests.candidates import study_of
from tests.studies import DAY, NEW_YEAR, Study, blocks, call_command, write_events, write_study
from tuner import InputError, WeightSet
from tuner.adaptive import fitting
from tuner.adaptive.coefficients import Coefficients
from tuner.evaluation import adapting
from tuner.ranking.rows import score_block
from tuner.reports.sentences import shares_in_words
from tuner.spec.blend import resolve_blend

N_ITEMS = 160
FACTORS = """
[factors.pop]
kind = "popularity"

[factors.ucf]
kind = "user-knn"
neighbors = [10, 100]

[factors.next]
kind = "transitions"
"""
SPLIT = '[split]\nkind = "last"\nn = 1\nmin_items = 3'


def two_kinds_of_user(users=1600):
    """Those with few events take each item's sequel. Those with many keep to their tastes."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        if user % 2:
            items = (random.integers(N_ITEMS) + random.choice([7, 11, 13, 17], 4).cumsum()) % N_ITEMS
        else:
            items = random.permutation(np.arange(user // 2 % 8, N_ITEMS, 8))[:12]
        start = NEW_YEAR + user * DAY // 20
        rows += [(f"u{user}", f"i{item}", start + n * DAY) for n, item in enumerate(items)]
    return rows


def shop_in(folder, search="", more=""):
    write_events(folder / "events.csv", two_kinds_of_user())
    return write_study(folder, factors=FACTORS, trials=32, metric="ndcg@10", search=search, more=SPLIT + more)


def lists_with(merit, n_lists=1000, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.choice([6, 12, 24], n_lists)
    requests = np.arange(n_lists).repeat(lengths)
    frame = pd.DataFrame(
        {
            "request": [f"r{n}" for n in requests],
            "item": [f"i{n}" for length in lengths for n in range(length)],
            "length": lengths.repeat(lengths),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(requests, "h"),
            **{name: random.uniform(0.05, 1, len(requests)).round(4) for name in ("ctr", "margin", "price")},
        }
    )
    place = (merit(frame) + random.gumbel(size=len(frame))).groupby(frame.request).rank(ascending=False)
    return frame.assign(clicked=(3 - place).clip(lower=0).astype(int))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    study = Study(shop_in(tmp_path_factory.mktemp("adaptive")))
    report = study.run(workers=1)
    study.export(study.folder / "weights.json")
    return study, report, study.folder / "weights.json"


def test_it_is_recommended_where_users_differ(shop):
    _, report, path = shop
    found, export = report.as_json(), json.loads(path.read_text())
    assert report.outcome == "gain" and report.recommended is report.adaptive
    assert found["adaptive"]["gain"]["low"] > 0 and found["adaptive"]["tune"] > found["best"]["tune"]
    assert len(found["combinations"]) == 7 and "coefficients" not in found["best"]
    assert export["format"] == 2 and found["adaptive"].items() <= export["adaptive"].items()
    assert export["recommended"]["coefficients"] == found["adaptive"]["coefficients"]
    assert len(found["adaptive"]["coefficients"]["variants"]) == 1
    by_evidence = np.abs(found["adaptive"]["coefficients"]["evidence"]).sum(axis=0)
    assert (by_evidence > 0).tolist() == [True, True, False, True]  # the history's length, next, pop, ucf
    assert report.verdict()[0].startswith("The adaptive blend beats the best single factor")
    assert report.to_frame().recommended.tolist() == [False] * 7 + [True]


def test_every_form_of_it_scores_as_reported(shop, tmp_path):
    study, report, path = shop
    study.export(tmp_path / "weights.csv", top=1)
    study.report(csv=tmp_path / "report.csv")
    assert set(pd.read_csv(tmp_path / "weights.csv").format) == {2}
    files = path, tmp_path / "weights.csv", tmp_path / "report.csv"
    for weights in (report.adaptive, report.adaptive.weight_set, *files):
        assert study.evaluate(weights, users="test").metrics["ndcg@10"] == report.adaptive.test
    assert study.evaluate(path).metrics["ndcg@10"] != report.adaptive.tune  # which is cross-validated
    assert study.export(tmp_path / "plain.json", combination=["next", "ucf"])["format"] == 1


def test_the_lists_are_those_that_were_measured(shop):
    study, report, path = shop
    (test,) = study.folds.test
    users = [test.train.user_ids[user] for user in test.requests.rows[:150]]
    lists = study.recommend(path, users=users, k=N_ITEMS, held_out=True, shares=True)
    ranks = lists.set_index(["user", "item"])["rank"]
    held = [(user, test.train.item_ids[item]) for user, item in zip(users, test.answers.items, strict=False)]
    assert (ranks[held] - 1).tolist() == report.adaptive.test_ranks.ranks[:150].tolist()
    assert (lists.groupby("user").score.diff().dropna() <= 0).all()
    assert np.allclose(lists[lists["rank"] <= 10].filter(like="share.").sum(axis=1), 1)


@pytest.mark.parametrize(("own", "other"), [(10, 100), (100, 10)])
def test_a_variant_never_takes_the_place_of_the_chosen_size(shop, tmp_path, own, other):
    study, report, _ = shop
    fitted = report.adaptive.weight_set.adaptive.model_dump()
    idle = {key: (0 * np.array(fitted[key])).tolist() for key in ("linear", "evidence", "pairs")}
    idle |= {"plain": 1, "variants": [{"factor": "ucf", "options": {"neighbors": other}}]}
    plain = WeightSet({"next": 0.25, "pop": 0.25, "ucf": 0.5}, {"ucf": {"neighbors": own}})
    same = replace(plain, adaptive=Coefficients.model_validate(fitted | idle))
    assert study.evaluate(same) == study.evaluate(plain)
    study.fit(same).save(tmp_path / "model")
    served, expected = tuner.load(tmp_path / "model"), study.fit(plain)
    for user in ("u0", "u1", "u2", "u3"):
        assert list(dict(served.recommend(user))) == list(dict(expected.recommend(user)))


def test_the_docs_give_the_same_lists(shop):
    study, _, path = shop
    exec(blocks("docs/reference/scoring.md", "python")[1], docs := {})
    chosen, train = resolve_blend(study.file.factors, path, {}), study.folds.test[0].train
    coefficients = json.loads(path.read_text())["recommended"]["coefficients"]
    users = train.user_ids[:30]
    histories = train.histories.of(np.arange(30, dtype=np.int32))
    factors = [
        study.file.factors[name].with_options(chosen.options.get(name, {}) | options)
        for name, options in chosen.adaptive.inputs
    ]
    fits = [FittedFactor.fit(factor, train) for factor in factors]
    inputs = [score_block(fitted, histories)[0] for fitted in fits]
    adaptive, plain = (
        study.recommend(weights, users=users, k=N_ITEMS, held_out=True).set_index("user")
        for weights in (path, shop[1].best)
    )
    for n, user in enumerate(users):
        raw = np.full((len(inputs), N_ITEMS), np.nan)
        for row, rows in zip(raw, inputs, strict=True):
            own = rows.row(n)
            row[own.items if len(rows.items) else slice(None)] = own.values
        items, scores = plain.item[user].to_numpy(), plain.score[user].to_numpy()
        raw = np.where(np.isinf(raw), np.nan, raw)[:, [train.item_ids.index(item) for item in items]]
        order = docs["adaptive_order"](coefficients, scores, raw, N_ITEMS - len(items))
        assert items[order].tolist() == adaptive.item[user].tolist() != items.tolist()


def test_a_saved_model_gives_the_same_lists(shop, tmp_path):
    study, _, path = shop
    study.fit(path).save(tmp_path / "model")
    model = tuner.load(tmp_path / "model")
    assert repr(model).endswith(", adaptive>")
    for user, listed in study.recommend(path, users=["u1", "u2", "nobody"], k=120).groupby("user"):
        whole = model.recommend(user, k=120)
        assert whole == list(zip(listed.item, listed.score, strict=True))
        some = [whole[3], whole[50], whole[110]]
        assert model.recommend(user, allow=[item for item, _ in some]) == some
        assert model.recommend(user, k=3, exclude=[whole[0][0]]) == whole[1:4]


def test_it_can_be_in_production(shop, tmp_path):
    _, report, path = shop
    file = shop_in(tmp_path, "adaptive = false", f"\n[production]\nweights = '{path}'")
    found = Study(file).run(workers=1)
    assert found.adaptive is None and found.as_json()["adaptive"] is None
    assert found.production.test == report.adaptive.test
    assert found.beats(found.production, found.challenger) and found.recommended is found.production
    Study(file).report(html=tmp_path / "report.html")
    assert "Keep the weights in production" in (tmp_path / "report.html").read_text()
    chosen = report.adaptive.weight_set.options["ucf"]["neighbors"]
    file.write_text(file.read_text().replace("[10, 100]", f"[{chosen}, 50]"))
    with pytest.raises(InputError, match="also uses ucf with neighbors"):
        Study(file)


def test_it_is_stored_and_the_same_with_two_workers(shop, tmp_path, monkeypatch):
    study, report, _ = shop
    again = Study(study.path, dir=tmp_path).run(workers=2)
    assert again.adaptive_as_json() == report.adaptive_as_json()
    monkeypatch.delattr(adapting, "fit_adaptive")
    assert Study(study.path).report().adaptive == report.adaptive


def test_the_reports_explain_it(shop, tmp_path, capsys):
    study, _, _ = shop
    printed = call_command(capsys, "report", study.path, "--html", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (printed, page):
        assert "counts more for short histories" in text and "Ship the adaptive blend" in text
    assert "tuning score is cross-validated" in printed and "11 items" in printed
    assert '<section id="adaptive">' in page


def test_the_test_users_can_reject_it_but_not_choose_it(shop):
    _, report, _ = shop
    unproven = replace(report, adaptive_tuning=replace(report.adaptive_tuning, ranks=report.best.tune_ranks))
    worst = report.combinations[-1].test_ranks
    rejected = replace(report, adaptive=replace(report.adaptive, test_ranks=worst))
    for found, why in ((unproven, "doesn't prefer it"), (rejected, "the test users reject it")):
        assert found.recommended in (found.best, found.baseline) and why in " ".join(found.verdict())


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("linear", [1], "linear needs 1 × 8"), ("plain", float("nan"), "plain"), ("bias", 1, "unknown key")],
)
def test_damaged_coefficients_are_refused(shop, tmp_path, key, value, message):
    study, _, path = shop
    export = json.loads(path.read_text())
    export["recommended"]["coefficients"][key] = value
    (tmp_path / "weights.json").write_text(json.dumps(export))
    with pytest.raises(InputError, match=message):
        study.evaluate(tmp_path / "weights.json")


def test_later_lists_of_candidates_are_reordered_and_checked(tmp_path):
    frame = lists_with(lambda f: 6 * np.where(f.length > 6, f.margin, f.ctr) - 4 * f.price)
    study = study_of(frame, tmp_path, ("ctr", "margin", "price"), keys={"time": "day"})
    report = study.run(workers=1)
    assert report.recommended is report.adaptive and report.beats(report.adaptive, report.best)
    assert re.search("ctr counts more for short lists .* margin for long ones", shares_in_words(report))
    study.fit(report.recommended).save(tmp_path / "model")
    (test,) = report.folds.test
    later = frame[frame.request.isin([test.train.user_ids[n] for n in test.requests.rows])]
    ranked = tuner.load(tmp_path / "model").rerank(later, k=10)
    dcg = (ranked.clicked / np.log2(ranked["rank"] + 1)).sum() / (2 + 1 / np.log2(3))
    assert dcg / len(test.requests.rows) == pytest.approx(report.adaptive.test)
    listed = study.recommend(report.recommended, candidates=later, k=10).set_index(["user", "rank"])
    assert (
        listed.item[list(zip(ranked.request, ranked["rank"], strict=True))].tolist() == ranked.item.tolist()
    )
    ours, plain = (study.check(r, since="2024-02-05", workers=1) for r in (report.adaptive, report.best))
    assert (ours.advice, plain.advice) == ("keep", "keep") and ours.score.low > plain.score.high
    assert (ours.retuned.label, "adaptive" in plain.retuned.label) == ("the adaptive blend", False)


def test_cross_validation_finds_nothing_in_noise(tmp_path, monkeypatch):
    monkeypatch.setattr(adapting, "MOST_ROWS", 6000)  # so that some users are left out of the fit
    study = study_of(lists_with(lambda f: 0 * f.ctr), tmp_path, ("ctr", "margin", "price"))
    report = study.run(workers=1)
    assert report.adaptive and not report.prefers_adaptive and report.outcome != "gain"
    assert study.export(tmp_path / "weights.json")["format"] == 1


def test_a_hit_of_the_tuning_window_is_not_taken_for_a_rule(tmp_path, monkeypatch):
    """Three users in five take one middling item, which nobody cares about a week later."""
    random, rows = np.random.default_rng(0), []
    for user in range(900):
        liking = np.where(np.arange(60) % 4 == user % 4, 3, 1) / np.arange(2, 62)
        items = [*random.choice(60, 6, replace=False, p=liking / liking.sum())]
        items[4] = 9 if user % 5 < 3 and 9 not in items else items[4]
        rows += [(f"u{user}", f"i{item}", NEW_YEAR + week * 7 * DAY) for week, item in enumerate(items)]
    write_events(tmp_path / "events.csv", rows)
    factors = '[factors.pop]\nkind = "popularity"\n[factors.ucf]\nkind = "user-knn"'
    path = write_study(tmp_path, factors=factors, trials=32, metric="ndcg@10", more='[split]\nwindow = "7d"')
    wary = Study(path).run(workers=1)
    monkeypatch.setattr(fitting, "BIASED_ITEMS", 0)
    fooled = Study(path, dir=tmp_path / "fooled").run(workers=1)
    assert fooled.adaptive.test < 0.95 * fooled.best.test
    assert wary.adaptive.test > 0.99 * wary.best.test
    # The terms that know the hit lift both sides of the comparison, and no reported score.
    assert wary.adaptive_tuning.plain_ranks.mean(wary.metric) > 1.1 * wary.best.tune
    assert wary.adaptive.tune == pytest.approx(wary.best.tune, rel=0.03)


def test_a_factor_that_adds_nothing_is_not_served(tmp_path):
    """Long lists go by ctr and short ones by margin, while price is noise."""
    lists = lists_with(lambda f: 3 * np.log(f.ctr.where(f.length > 6, f.margin)), n_lists=2000)
    study = study_of(lists, tmp_path, ("ctr", "margin", "price"))
    report = study.run(workers=1)
    assert report.recommended is report.adaptive
    assert report.recommended.weight_set.used == ("ctr", "margin")
    assert study.report().adaptive.weight_set == report.adaptive.weight_set


@pytest.mark.parametrize(
    ("penalty", "n_windows", "lost", "is_preferred"),
    [(3, 6, 0, True), (3, 6, 1, True), (3, 6, 300, False), (300, 6, 0, False), (3, 4, 0, False)],
)
def test_a_fit_that_holds_across_windows_need_not_beat_the_flattered_winner(
    shop, penalty, n_windows, lost, is_preferred
):
    report = shop[1]
    plain = report.adaptive_tuning.plain_ranks
    windows = np.arange(len(plain.answers.users), dtype=np.int32) % n_windows
    plain = replace(plain, answers=replace(plain.answers, windows=windows))
    worse = plain.ranks.copy()
    worse[np.flatnonzero(worse < 10)[:lost]] = 50
    tuning = replace(
        report.adaptive_tuning, ranks=replace(plain, ranks=worse), plain_ranks=plain, penalty=penalty
    )
    assert replace(report, adaptive_tuning=tuning).prefers_adaptive == is_preferred
