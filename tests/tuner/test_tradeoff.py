"""[tradeoff], from the study's key to the served model."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tuner
from tests import browser
from tests.candidates import shown, study_of
from tests.studies import NEW_YEAR, Study, call_command, stored_trials, write_dated_study, write_study
from tests.tuner.test_adaptive import shop_in
from tests.weeks import WEEK, week_of_events, write_weeks
from tuner import InputError, WeightSet
from tuner.evaluation.frontier import _Base, _best_steps, _Step
from tuner.evaluation.intervals import Sample
from tuner.evaluation.list_measures import _coverage
from tuner.reports.sentences import advice
from tuner.reports.tradeoff import curve_cells
from tuner.reports.verdict import Judgement
from tuner.spec.tradeoff import with_tradeoff, without_tradeoff

PRICES = pd.Series(np.random.default_rng(0).lognormal(2, 0.8, 160).round(2), [f"i{n}" for n in range(160)])
ITEMS = '\n[items]\npath = "items.csv"\n'
LAST = '[split]\nkind = "last"\nn = 2\n'


def tradeoff(maximize="price", give_up=0.05):
    return f'{ITEMS}[tradeoff]\nmaximize = "{maximize}"\ngive_up = {give_up}\n'


def write_items(folder):
    """`cost` is known for a third of the items, and `weight` for two thirds."""
    numbers = np.arange(len(PRICES))
    columns = {
        "price": PRICES,
        "cost": PRICES.where(numbers % 3 == 0),
        "weight": PRICES.where(numbers % 3 > 0),
    }
    items = pd.DataFrame(columns).assign(band=PRICES // 10, shop="ours")
    folder.mkdir(exist_ok=True)
    items.to_csv(folder / "items.csv", index_label="item")


def small_shop(folder, more, **keys):
    write_items(folder)
    keys = {"trials": 16, "metric": "ndcg@10", "search": "adaptive = false"} | keys
    return write_study(folder, more=LAST + more, **keys)


def lists_in_test(study, weights):
    """The lists that `recommend` gives the test users, with whether each item was then chosen."""
    (fold,) = study.folds.test
    users = [fold.train.user_ids[row] for row in fold.requests.rows]
    chosen = {
        (user, fold.train.item_ids[item]) for n, user in enumerate(users) for item in fold.answers.of(n)
    }
    lists = study.recommend(weights, users=users, held_out=True)
    return lists.assign(hit=[pair in chosen for pair in zip(lists["user"], lists["item"], strict=True)])


def mean_price(lists):
    return PRICES[lists["item"]].mean()


@pytest.fixture(scope="module")
def adaptive(tmp_path_factory):
    write_items(folder := tmp_path_factory.mktemp("adaptive"))
    study = Study(shop_in(folder, more=tradeoff()))
    return study, study.run(workers=1)


def test_the_recommendation_has_the_most_of_the_measure_within_give_up(adaptive):
    study, report = adaptive
    points, chosen = report.tradeoff.points, report.tradeoff.chosen
    assert report.untraded is report.adaptive and points[0].weight_set == report.adaptive.weight_set
    assert (np.diff([point.measure for point in points]) > 0).all()
    assert [point.given_up <= 0.05 for point in points] == [p.number <= chosen.number for p in points]
    assert 0.025 < chosen.given_up <= 0.05 and points[-1].given_up > 0.3
    assert report.recommended.weight_set == chosen.weight_set
    assert points[0].tune == pytest.approx(report.adaptive.tune)
    before, after = (study.evaluate(point).metrics["ndcg@10"] for point in (points[0], chosen))
    assert 1 - after / before == pytest.approx(chosen.given_up)


def test_what_is_reported_is_what_the_lists_have(adaptive, tmp_path):
    study, report = adaptive
    study.export(tmp_path / "weights.json")
    before, after = (lists_in_test(study, w) for w in (report.untraded, tmp_path / "weights.json"))
    found = report.as_json()["tradeoff"]["test"]
    assert found["measure"]["before"]["mean"] == pytest.approx(mean_price(before))
    assert found["measure"]["after"]["mean"] == pytest.approx(mean_price(after))
    ndcg = (after["hit"] / np.log2(after["rank"] + 1)).sum() / after["user"].nunique()
    assert found["score"]["after"]["mean"] == pytest.approx(ndcg) == report.recommended.test
    assert found["given_up"]["low"] < 0.05 < found["given_up"]["high"]

    gains = (
        (PRICES[after["item"]].to_numpy() - PRICES[before["item"]].to_numpy()).reshape(-1, 10).mean(axis=1)
    )
    gain = found["measure"]["difference"]
    assert gain["high"] - gain["mean"] == pytest.approx(1.96 * gains.std() / np.sqrt(len(gains)), rel=0.01)
    assert gain["low"] > 0


def test_the_verdict_says_what_is_given_up_and_gained(adaptive, capsys):
    study, report = adaptive
    assert report.outcome == "gain"
    assert re.match(r"The trade-off raises the mean price of .* gives up accuracy", report.verdict()[0])
    printed = call_command(capsys, "report", study.path).stdout
    assert re.search(rf"\* +{report.tradeoff.chosen.number} +{report.tradeoff.chosen.weight:.3f}", printed)
    assert re.search(r"\* .* tradeoff", call_command(capsys, "report", study.path, "--run", 1).stdout)
    assert report.to_frame().query("recommended")["weight.tradeoff"].item() == report.tradeoff.chosen.weight


def test_a_tradeoff_never_makes_the_advice_firmer(adaptive):
    _, report = adaptive
    assert advice(report).startswith("Ship")
    unsure = replace(report)
    vars(unsure)["judgement"] = Judgement("inconclusive", 10_000)
    assert advice(unsure).startswith("Best guess")
    equal = replace(report, production=replace(report.adaptive, tune=0))
    assert advice(equal).startswith("No clear gain over production")

    costly = replace(report, traded=replace(report.traded, test_ranks=report.singles[-1].test_ranks))
    assert advice(costly).startswith("Take an earlier point") and costly.outcome == "gain"


def test_the_curve_shows_why_a_point_is_beyond_the_limit(adaptive):
    _, report = adaptive
    points, beyond = list(report.tradeoff.points), report.tradeoff.chosen.number + 1
    points[beyond] = replace(points[beyond], given_up=0.05004)
    close = replace(report, tradeoff=replace(report.tradeoff, points=points, may_lose=0.05))
    assert curve_cells(close)[beyond][3] == "-5.004%"


def test_the_verdict_names_an_item_that_makes_most_of_the_gain(adaptive, tmp_path):
    assert not adaptive[1].tradeoff.chief_items
    path = small_shop(tmp_path, tradeoff(give_up=0.1))
    prices = PRICES.mask(PRICES.index == "i20", 50_000)
    prices.rename("price").to_csv(tmp_path / "items.csv", index_label="item")
    report = (study := Study(path)).run(workers=1)
    before, after = (lists_in_test(study, w)["item"] for w in (report.untraded, report.recommended))
    more_often = (after == "i20").mean() - (before == "i20").mean()
    share = more_often * (50_000 - prices[before].mean()) / (prices[after].mean() - prices[before].mean())
    assert report.as_json()["tradeoff"]["chief_items"] == {"i20": pytest.approx(share)}
    assert report.verdict()[1].startswith('Most of that gain comes from "i20"')


@pytest.mark.parametrize("name", ["weights.json", "weights.csv"])
def test_any_point_is_exported_and_served_as_it_was_scored(adaptive, name, tmp_path, capsys):
    study, report = adaptive
    point, path = report.tradeoff.points[report.tradeoff.chosen.number + 1], tmp_path / name
    written = json.loads(
        call_command(capsys, "export", study.path, "--point", point.number, "-o", path, "--json").stdout
    )
    assert (written["format"], written["recommended"]["tradeoff"]["give_up"]) == (3, point.given_up)

    # The file holds all that it means, whatever the study has come to maximise.
    other = study.path.with_name("other.toml")
    other.write_text(study.path.read_text().replace('maximize = "price"', 'maximize = "novelty"'))
    assert Study(other).evaluate(path).metrics["ndcg@10"] == point.tune_ranks.mean(report.metric)
    assert call_command(capsys, "fit", other, "--weights", path, "-o", tmp_path / "model").returncode == 0
    model, lists = tuner.load(tmp_path / "model"), study.recommend(point, users=["u1", "u2", "u3", "nobody"])
    for user, own in lists.groupby("user"):
        assert [item for item, _ in model.recommend(user=user)] == own["item"].tolist()


def test_point_0_is_exported_as_if_there_were_no_tradeoff(adaptive, tmp_path):
    study, report = adaptive
    written = study.export(tmp_path / "weights.json", point=0)
    assert (written["format"], written["recommended"]["test"]) == (2, report.adaptive.test)
    for keys, message in [
        ({"point": 99}, "no point 99. The curve has 0 to"),
        ({"point": 1, "run": 1}, "no comb"),
    ]:
        with pytest.raises(InputError, match=message):
            study.export(tmp_path / "weights.json", **keys)


@pytest.mark.parametrize("exponent", [-0.5, 2])
def test_the_factor_works_whatever_the_plain_blends_exponent_and_can_be_taken_out(adaptive, exponent):
    study, report = adaptive
    start = report.adaptive.weight_set
    start = replace(start, adaptive=start.adaptive.model_copy(update={"plain": exponent}))
    users = [f"u{n}" for n in range(50)]
    before, after = (study.recommend(w, users=users, k=3) for w in (start, with_tradeoff(start, 0.7)))
    assert mean_price(after) > 1.2 * mean_price(before)
    again = without_tradeoff(with_tradeoff(start, 0.7))
    assert again.weights == pytest.approx(start.weights, abs=1e-4)
    assert again.adaptive.plain == pytest.approx(start.adaptive.plain)
    assert again.adaptive.model_copy(update={"plain": start.adaptive.plain}) == start.adaptive
    assert with_tradeoff(WeightSet({"a": 1 - 2**-16, "b": 2**-16}), 500).support == ("a", "b", "tradeoff")


def test_the_curve_changes_to_the_plain_blend_where_that_is_better():
    def steps(name, *figures):
        return [
            _Step(_Base(name), n, None, None, score, measure) for n, (measure, score) in enumerate(figures)
        ]

    adaptive = steps("adaptive", (1, 100), (2, 98), (3, 90), (2.5, 70))
    plain = steps("plain", (1.2, 95), (2.1, 94), (4, 91), (5, 80))
    found = [(step.base.weight_set, step.measure) for step in _best_steps([adaptive, plain], 95)]
    assert found == [("adaptive", 1), ("adaptive", 2), ("plain", 4), ("plain", 5)]
    # A plain blend that was behind gets no point merely for going further, unless that one can be chosen.
    ahead = steps("adaptive", (1, 100), (3, 96))
    assert [step.measure for step in _best_steps([ahead, plain], 97)] == [1, 3]
    assert [step.measure for step in _best_steps([ahead, plain], 90)] == [1, 3, 4]


def test_the_page_draws_the_curve(adaptive, tmp_path):
    study, report = adaptive
    study.report(html=tmp_path / "report.html")
    with browser.page() as page:
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("#tradeoff .point")
        assert page.locator("#tradeoff .point").count() == len(report.tradeoff.points)
        assert page.locator("#trade tr:has(.role) td").first.inner_text().split()[0] == str(
            report.tradeoff.chosen.number
        )


@pytest.mark.parametrize("maximize", ["coverage", "novelty", "-price", "weight", "price > 20"])
def test_each_measure_is_that_of_the_lists(maximize, tmp_path):
    study = Study(small_shop(tmp_path, tradeoff(maximize, 0.15)))
    report, train = study.run(workers=1), study.folds.test[0].train
    items = lists_in_test(study, report.recommended)["item"]
    users = pd.Series(train.matrix.sum(axis=0), train.item_ids).clip(lower=1)
    expected = {
        "coverage": items.nunique() / len(train.item_ids),
        "novelty": -np.log2(users[items] / len(train.user_ids)).mean(),
        "-price": -PRICES[items].mean(),
        "weight": pd.read_csv(tmp_path / "items.csv", index_col="item")["weight"][items].mean(),
        "price > 20": (PRICES[items] > 20).mean(),
    }
    assert report.tradeoff.test_measure.after.mean == pytest.approx(expected[maximize])
    assert report.tradeoff.test_measure.difference.mean > 0
    assert report.recommended.tune >= 0.85 * report.best.tune


def test_the_interval_of_coverage_holds_the_mean_of_many_samples(adaptive):
    random, train = np.random.default_rng(0), adaptive[0].folds.test[0].train
    chances, users = (
        (skew := 1 / np.arange(1, 161) ** 1.5) / skew.sum(),
        np.arange(50, dtype=np.int32).repeat(2),
    )
    draws = [random.choice(160, (50, 5), p=chances).repeat(2, axis=0) for _ in range(200)]
    intervals = [Sample(_coverage(lists, users, train), users).interval for lists in draws]
    means = np.array([interval.mean for interval in intervals])
    assert np.mean([interval.low < means.mean() < interval.high for interval in intervals]) > 0.93
    assert np.mean([interval.margin for interval in intervals]) < 1.5 * 1.96 * means.std()


def test_a_finished_study_keeps_its_trials(tmp_path):
    plain = Study(small_shop(tmp_path, "")).run(workers=1)
    trials, measures = stored_trials(tmp_path / ".tuner" / "trials.db"), []
    assert plain.as_json()["tradeoff"] is None
    for give_up in (0, 0.1, 1):
        report = Study(small_shop(tmp_path, tradeoff(give_up=give_up))).run(workers=1)
        assert (report.outcome, report.untraded.test) == (plain.outcome, plain.recommended.test)
        measures.append(report.tradeoff.chosen.measure)
    assert stored_trials(tmp_path / ".tuner" / "trials.db") == trials
    assert measures[0] < measures[1] < measures[2] and report.recommended.test < report.baseline.test


def test_the_curve_is_measured_within_the_rules(tmp_path):
    study = Study(small_shop(tmp_path, tradeoff(give_up=0.3) + "[rules]\nat_most = { band = 3 }\n"))
    report = study.run(workers=1)
    lists = lists_in_test(study, report.recommended)
    assert lists.groupby(["user", (PRICES[lists["item"]] // 10).to_numpy()]).size().max() == 3
    assert report.tradeoff.test_measure.after.mean == pytest.approx(mean_price(lists))
    for point in report.tradeoff.points[::3]:
        assert study.evaluate(point).metrics["ndcg@10"] == point.tune


@pytest.mark.parametrize("predict", ["window", "next", "together"])
def test_it_works_with_windows_and_each_kind_of_request(predict, tmp_path):
    write_items(tmp_path)
    split = f'[split]\npredict = "{predict}"\nwindow = "7d"\ntune_windows = 2\ntest_windows = 2\n'
    path = write_dated_study(
        tmp_path, trials=12, search="adaptive = false", more=split + tradeoff(give_up=0.1)
    )
    if predict == "together":  # Each user's week is an order.
        events = pd.read_csv(tmp_path / "events.csv")
        orders = events["user"] + "-" + ((events["time"] - NEW_YEAR) // WEEK).astype(str)
        events.assign(user=orders).to_csv(tmp_path / "events.csv", index=False)
    study = Study(path)
    report = study.run(workers=1)
    assert report.tradeoff.test_measure.difference.mean > 0 and len(report.windows) == 2
    assert study.evaluate(report.recommended, users="test").metrics["ndcg@10"] == report.recommended.test
    plain, traded = (
        study.fit(result).recommend(history=["i70"])
        for result in (report.untraded, report.tradeoff.points[-1])
    )
    assert PRICES[[item for item, _ in traded]].mean() > PRICES[[item for item, _ in plain]].mean()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (tradeoff("prize"), 'tradeoff.maximize: the items have no attribute "prize". Did you mean "price"'),
        (tradeoff("covrage").replace(ITEMS, ""), r'Did you mean "coverage"\? .* add an \[items\] table'),
        (tradeoff("price - costs"), 'tradeoff.maximize: can\'t evaluate .*"costs"'),
        (tradeoff("price - cost"), r'"price - cost" is empty for 100 of the 150 items.*coalesce'),
        (tradeoff("shop"), 'tradeoff.maximize: "shop" is not a number'),
        (tradeoff("shop = 'ours'"), "is 1 for all the items"),
        (tradeoff(""), "tradeoff.maximize: give one measure"),
        *(
            (tradeoff(give_up=bad), "tradeoff.give_up: .* is not a share from 0 to 1")
            for bad in (2, -0.1, "nan", '"2%"')
        ),
        (tradeoff() + '[factors.tradeoff]\nkind = "rarity"', "Rename yours"),
    ],
)
def test_a_mistake_is_named_before_the_search(table, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Study(small_shop(tmp_path, table)).run(workers=1)
    assert not (tmp_path / ".tuner" / "trials.db").exists()


class TestTheWeeklyJob:
    PAST = tuple(week_of_events(n) for n in range(4))

    @pytest.fixture
    def weights(self, tmp_path):
        write_items(tmp_path)
        study = Study(write_weeks(tmp_path, self.PAST, more=tradeoff(give_up=0.3)))
        study.run(workers=1)
        study.export(tmp_path / "weights.json")
        return tmp_path / "weights.json"

    def test_accuracy_that_was_given_up_is_no_reason_to_retune(self, weights, tmp_path):
        study = Study(write_weeks(tmp_path, [*self.PAST, week_of_events(4)], more=ITEMS))
        check = study.check(weights, output=tmp_path / "won.json", workers=1)
        assert check.advice == "keep" and check.untraded.wins
        assert "Without their trade-off" in check.lines()[1]
        before, after = (json.loads(p.read_text())["recommended"] for p in (weights, tmp_path / "won.json"))
        assert (after["weights"], after["tradeoff"]) == (before["weights"], before["tradeoff"])

    def test_retuned_weights_make_the_same_tradeoff(self, weights, tmp_path):
        later = [week_of_events(n, taste=1, fashion=30) for n in (4, 5, 6)]
        study = Study(write_weeks(tmp_path, [*self.PAST, *later], more=ITEMS))
        assert study.check(weights, since="2024-02-12", output=weights, workers=1).advice == "retune"
        won = json.loads(weights.read_text())["recommended"]
        assert won["weights"]["tradeoff"] > 0 and won["tradeoff"]["give_up"] == 0.3
        assert study.fit(weights).recommend(user="u1")

    def test_traded_weights_can_be_in_production(self, weights, tmp_path):
        production = '[production]\nweights = "weights.json"\n'
        report = Study(write_weeks(tmp_path, self.PAST, more=tradeoff(give_up=0.3) + production)).run(
            workers=1
        )
        assert report.untraded is report.production and report.recommended is report.traded
        with pytest.raises(InputError, match=r'gives up accuracy for "price".*Add its \[tradeoff\]'):
            Study(write_weeks(tmp_path, self.PAST, more=production))


class TestCandidates:
    @pytest.fixture
    def frame(self):
        """A tenth of the rows were not retrieved, and another tenth have no cost."""
        frame, random = shown(200), np.random.default_rng(1)
        frame["price"] = random.lognormal(2, 1, len(frame)).round(2)
        frame["cost"] = np.where(random.random(len(frame)) < 0.1, np.nan, 9)
        frame.loc[random.random(len(frame)) < 0.1, ["ctr", "margin"]] = np.nan
        return frame

    @pytest.mark.parametrize("maximize", ["price", "price - cost", "-price"])
    def test_the_served_lists_have_what_was_measured(self, frame, maximize, tmp_path):
        plain = study_of(frame, tmp_path).run(workers=1)
        study = study_of(frame, tmp_path, tradeoff={"maximize": maximize, "give_up": 0.05, "k": 3})
        report = study.report()  # It needs no new trial.
        assert report.best.test == plain.best.test and report.tradeoff.test_measure.difference.low > 0
        study.export(tmp_path / "weights.csv")
        study.fit(tmp_path / "weights.csv").save(tmp_path / "model")
        (fold,) = study._workspace.folds.test
        tested = [fold.train.user_ids[row] for row in fold.requests.rows]
        served = tuner.load(tmp_path / "model").rerank(
            frame[frame["request"].isin(tested)].dropna(subset="ctr"), k=3
        )
        assert served.eval(maximize).mean() == pytest.approx(report.tradeoff.test_measure.after.mean)
        batch = study.recommend(report.recommended, users=list(served["request"].unique()), k=3)
        assert batch["item"].tolist() == served["item"].tolist()

    def test_lists_that_show_every_candidate_have_nothing_to_trade(self, frame, tmp_path):
        report = study_of(frame, tmp_path, tradeoff={"maximize": "price", "k": 30}).run(workers=1)
        assert report.recommended is report.untraded and "lower tradeoff.k" in report.verdict()[0]

    @pytest.mark.parametrize(
        ("maximize", "message"),
        [
            ("prize", 'tradeoff.maximize: .* has no column "prize". Did you mean "price"'),
            ("price * clicked", "tradeoff.maximize: it reads the label"),
            ("item", "tradeoff.maximize: .* is not a number"),
            ("price +", "tradeoff.maximize: can't evaluate"),
            ("CASE WHEN price > 30 THEN price END", "is empty for .* candidates"),
        ],
    )
    def test_a_mistake_is_named(self, frame, maximize, message, tmp_path):
        with pytest.raises(InputError, match=message):
            study_of(frame, tmp_path, tradeoff={"maximize": maximize}).run(workers=1)
