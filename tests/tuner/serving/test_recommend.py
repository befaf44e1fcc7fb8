import csv
import json
import threading
from collections import Counter, defaultdict

import duckdb
import numpy as np
import pytest
import pytrec_eval

from factors.data import tie_key
from tests.studies import FACTORS, Study, blocks, call_command, made_up_events, write_study
from tuner import InputError, OutsideScores, TunerError
from tuner.serving import batches, list_files

WEIGHTS = {"pop": 0.3, "next": 0.7}


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_lists(path):
    lists = defaultdict(list)
    for row in read_rows(path):
        lists[row["user"]].append(row["item"])
        assert int(row["rank"]) == len(lists[row["user"]])
    return lists


def most_popular(events, k):
    counts = Counter(item for _, item in {(user, item) for user, item, _ in events})
    return sorted(counts, key=lambda item: (-counts[item], tie_key(item)))[:k]


@pytest.fixture
def study(tmp_path):
    return Study(write_study(tmp_path))


@pytest.mark.parametrize(
    ("metric", "measure", "more"),
    [
        ("map@20", "map_cut_20", ""),
        ("ndcg@10", "ndcg_cut_10", "floor = 0"),
        ("recall@10", "recall_10", 'scale = "global"\n[split]\nexclude_seen = false'),
    ],
)
def test_held_out_lists_give_the_reported_figure_in_trec_eval(tmp_path, capsys, metric, measure, more):
    path = write_study(tmp_path, metric=metric, factors=FACTORS + more, trials=40)
    path.write_text('ap_divisor = "relevant"\n' + path.read_text())
    study, weights, lists = Study(path), tmp_path / "weights.json", tmp_path / "lists.csv"
    best = study.run(workers=1).best
    study.export(weights)
    study.write_split(tmp_path / "split")
    k = metric.partition("@")[2]
    done = call_command(capsys, "recommend", path, "--weights", weights, "-k", k, "-o", lists, "--held-out")
    assert done.returncode == 0 and len(best.factors) > 1

    answers, run = defaultdict(dict), defaultdict(dict)
    for row in read_rows(tmp_path / "split/test.csv"):
        answers[row["user"]][row["item"]] = 1
    for row in read_rows(lists):
        run[row["user"]][row["item"]] = -float(row["rank"])
    scores = pytrec_eval.RelevanceEvaluator(answers, {measure}).evaluate(run)
    assert np.mean([scores[user][measure] for user in answers]) == pytest.approx(best.test, abs=1e-9)


@pytest.mark.parametrize("floor", [0, 0.2])
@pytest.mark.parametrize("scale", ["max", "global", "rank", "reciprocal-rank"])
def test_the_numpy_lines_in_the_docs_give_the_same_scores(tmp_path, scale, floor):
    events = made_up_events(users=80, items=40)
    users, items = (sorted({row[side] for row in events}) for side in (0, 1))
    owned = np.zeros((len(users), len(items)), dtype=bool)
    for user, item, _ in events:
        owned[users.index(user), items.index(item)] = True
    mine = np.random.default_rng(0).normal(size=owned.shape).round(1)
    mine[mine < -1] = mine[0] = -np.inf
    cells = zip(*np.nonzero(mine > -np.inf), strict=True)
    lines = [f"{users[u]},{items[i]},{mine[u, i]}" for u, i in cells]
    for name in ("mine.csv", "retrained.csv"):
        (tmp_path / name).write_text("\n".join(["user,item,score", *lines]))
    factors = f"""
        [factors.pop]
        kind = "popularity"
        floor = [0.01, 0.3]
        [factors.mine]
        kind = "scores"
        path = "mine.csv"
        scale = "{scale}"
        floor = {floor}
    """
    study = Study(write_study(tmp_path, factors=factors, trials=10, users=80, items=40))
    study.run(workers=1)
    export = study.export(tmp_path / "weights.json", combination=["mine", "pop"], top=10)
    export["recommended"] = next(found for found in export["weight_sets"] if all(found["weights"].values()))
    (tmp_path / "weights.json").write_text(json.dumps(export))
    study.recommend(
        tmp_path / "weights.json", tmp_path / "lists.csv", {"mine": {"path": "retrained.csv"}}, k=99
    )

    docs = {}
    exec(blocks("docs/reference/scoring.md", "python")[0], docs)
    expected = {}
    for n, user in enumerate(users):
        raw = {"pop": owned.sum(axis=0)[~owned[n]], "mine": mine[n, ~owned[n]]}
        for item, score in zip(np.array(items)[~owned[n]], docs["blend"](export, raw), strict=True):
            expected[user, item] = score
    rows = read_rows(tmp_path / "lists.csv")
    assert {(row["user"], row["item"]): float(row["score"]) for row in rows} == pytest.approx(expected, 1e-5)
    assert rows == sorted(rows, key=lambda row: (row["user"], -float(row["score"]), tie_key(row["item"])))


def test_odd_ids_come_out_exactly_in_csv_and_parquet(tmp_path):
    odd = ["007", "7", "NA", "nan", "null", "1e3", "Zoë", 'a "b", c', "@ann", "two\nlines", "it's"]
    with (tmp_path / "events.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(user, odd[(n + time) % len(odd)], time) for n, user in enumerate(odd) for time in range(6)]
        csv.writer(file).writerows([("user", "item", "time"), *rows])
    study, folder = Study(write_study(tmp_path)), tmp_path / "it's new"
    for name in ("lists.csv", "lists.PARQUET"):
        study.recommend(WEIGHTS, folder / name)
    unseen = {user: {odd[(n + time) % len(odd)] for time in range(6, 11)} for n, user in enumerate(odd)}
    assert {user: set(items) for user, items in read_lists(folder / "lists.csv").items()} == unseen
    as_text = [
        (r["user"], r["item"], int(r["rank"]), float(r["score"])) for r in read_rows(folder / "lists.csv")
    ]
    assert duckdb.read_parquet(str(folder / "lists.PARQUET")).fetchall() == as_text
    with pytest.raises(InputError, match="a tab or a line break"):
        study.recommend(WEIGHTS, folder / "submission.tsv", submission=True)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(("weights", "by_popularity"), [("pop=1,next=3", 0), ("next=1", 1)])
def test_an_unknown_user_gets_popular_items(study, tmp_path, capsys, weights, by_popularity):
    users, lists = tmp_path / "users.txt", tmp_path / "lists.csv"
    users.write_text("u9\nstranger\n\nu10\nu9\n")
    arguments = ("recommend", study.path, "--weights", weights, "--users-file", users, "-o", lists)
    said = call_command(capsys, *arguments).stdout
    found = read_lists(lists)
    assert list(found) == ["u9", "stranger", "u10"]
    assert found["stranger"] == most_popular(made_up_events(), 10) != found["u9"]
    assert 'not in the events: 1, such as "stranger"' in said
    assert said.count("no factor has an opinion: 1. They got the most popular") == by_popularity


def test_evaluated_users_with_no_opinion_keep_the_order_that_was_measured(tmp_path):
    silent = OutsideScores(function=lambda users, items: np.ones((len(users), len(items))))
    study = Study(
        write_study(tmp_path, more="[split]\ntune_users = 20\ntest_users = 30"), factors={"a": silent}
    )
    done = study.recommend({"a": 1}, tmp_path / "lists.csv", held_out=True)
    assert (done.in_tie_order, done.by_popularity) == (50, 250)
    in_tie_order = [
        items == sorted(items, key=tie_key) for items in read_lists(tmp_path / "lists.csv").values()
    ]
    assert sum(in_tie_order) == 50


def test_shares_split_the_lift_over_each_factors_weakest_candidate(tmp_path):
    def fixed(low, **scores):
        return OutsideScores(
            function=lambda users, items: [[scores.get(i, low) for i in items]] * len(users), floor=0
        )

    factors = {"a": fixed(1, i1=4, i2=2), "b": fixed(5, i1=10, i3=0), "flat": fixed(3)}
    study = Study(write_study(tmp_path), factors=factors)
    weights, path = {"a": 1, "b": 2, "flat": 1}, tmp_path / "lists.csv"
    study.recommend(weights, path, users=["new"], k=999, held_out=True, shares=True)
    shares = {row["item"]: [float(row[f"share.{name}"]) for name in weights] for row in read_rows(path)}
    assert shares["i1"] == pytest.approx([0.5, 0.5, 0])  # 1 × ln 4 against 2 × ln 2
    assert shares["i2"] == [1, 0, 0]
    assert shares["i3"] == shares["i4"] == [0, 0, 0]


def test_shares_need_names_that_differ_in_more_than_case(tmp_path):
    study = Study(write_study(tmp_path, factors=FACTORS + '[factors.Pop]\nkind = "popularity"'))
    with pytest.raises(InputError, match="differ only in case"):
        study.recommend({"pop": 1, "Pop": 1}, tmp_path / "lists.csv", shares=True)


def test_a_submission_has_a_line_for_each_user_with_the_listed_spelling(tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(f"I{n}" for n in range(100)))
    study = Study(write_study(tmp_path, more='[items]\nonly = "names.txt"\nfold_case = true'))
    for name in ("lists.csv", "submission.tsv"):
        study.recommend(
            WEIGHTS, tmp_path / name, users=["u5", "new"], k=1000, submission=name.endswith("tsv")
        )
    lines = [line.split("\t") for line in (tmp_path / "submission.tsv").read_text().splitlines()]
    assert lines == [[user, *items] for user, items in read_lists(tmp_path / "lists.csv").items()]
    assert set(lines[1]) == {"new", *(f"I{n}" for n in range(100))}


@pytest.fixture
def eager_for_workers(monkeypatch):
    """Workers get all but the first two blocks, however quick those are. Returns the blocks made here."""
    made_here, lists = [], batches.Batch.lists
    monkeypatch.setattr(batches, "SECONDS_FOR_WORKER", 1e-9)
    monkeypatch.setattr(batches, "TIMED_SECONDS", 0)
    monkeypatch.setattr(batches, "block_size", lambda _: 16)
    monkeypatch.setattr(list_files, "ROWS_AT_ONCE", 500)
    monkeypatch.setattr(batches.Batch, "lists", lambda *both: made_here.append(both[1]) or lists(*both))
    return made_here


def test_workers_make_the_same_lists(tmp_path, eager_for_workers):
    rows = "".join(f"i{n},{n % 6},{n % 2}\n" for n in range(150))
    (tmp_path / "items.csv").write_text(f"item,shelf,is_new\n{rows}")
    more = '[items]\npath = "items.csv"\n[rules]\nat_most = { shelf = 3 }\nat_least = { is_new = 2 }'
    study, keys = Study(write_study(tmp_path, more=more)), {"where": {"shelf": [0, 1, 2]}, "shares": True}
    by_two = study.recommend(WEIGHTS, tmp_path / "two.csv", workers=2, **keys)
    assert len(eager_for_workers) == 2
    assert study.recommend(WEIGHTS, tmp_path / "one.csv", workers=1, **keys) == by_two
    assert (tmp_path / "one.csv").read_bytes() == (tmp_path / "two.csv").read_bytes()
    assert len(read_lists(tmp_path / "two.csv")) == by_two.breaking_rules == 300


def test_the_lists_are_finished_without_workers_if_those_fail(study, monkeypatch, eager_for_workers):
    def full_disk(*_):
        raise TunerError("No space left on device.")

    monkeypatch.setattr(batches, "write_arrays", full_disk)
    assert study.recommend(WEIGHTS, workers=2).equals(study.recommend(WEIGHTS, workers=1))


def test_a_users_function_is_called_only_in_their_own_thread(tmp_path, eager_for_workers):
    callers = []

    def recording(users, items):
        callers.append(threading.current_thread())
        return np.ones((len(users), len(items)))

    study = Study(write_study(tmp_path), factors={"a": OutsideScores(function=recording)})
    study.recommend({"a": 1, "pop": 1}, options={"a": {"function": recording}}, workers=2)
    assert set(callers) == {threading.current_thread()} and len(eager_for_workers) == 19


def test_a_failure_half_way_leaves_the_old_file(tmp_path):
    def failing(users, items):
        return np.full((len(users), len(items)), np.nan if "zz" in users else 1)

    study = Study(write_study(tmp_path), factors={"a": OutsideScores(function=failing)})
    (tmp_path / "out").mkdir()
    (tmp_path / "out/lists.csv").write_text("old")
    with pytest.raises(InputError, match="not a finite number"):
        study.recommend(
            {"a": 1}, tmp_path / "out/lists.csv", users=[*study.log.user_ids, "zz"], held_out=True
        )
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--weights pop=1 -o events.csv", "would be overwritten"),
        ("--weights pop=1 --users-file given.csv -o given.csv", "would be overwritten"),
        ("--weights given.csv -o given.csv", "would be overwritten"),
        ("--weights mine=1 --option mine.path=given.csv -o given.csv", "would be overwritten"),
        ("--weights mine=1 --option mine.path=giv*.csv -o given.csv", "would be overwritten"),
        ("--weights mine=1 -o lists.csv", "--option mine.path=FILE. To check the lists on the split"),
        ("--weights ucf=1 -o lists.csv", "--option ucf.neighbors=3"),
        ("--weights pop=1 -o lists.txt", ".csv or .parquet"),
        ("--weights pop=1 -o lists.csv -k 0", "1 or more"),
        ("--weights pop=1 -o lists.txt --shares --submission", "no place for shares"),
    ],
)
def test_mistakes_write_nothing(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, factors=FACTORS + '[factors.mine]\nkind = "scores"\npath = "mine.csv"')
    (tmp_path / "mine.csv").write_text("user,item,score\nu1,i1,1\n")
    (tmp_path / "given.csv").write_text("combination,format,weight.pop\npop,1,1\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = call_command(capsys, "recommend", "shop.toml", *arguments.split())
    assert done.returncode == 2 and message in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
