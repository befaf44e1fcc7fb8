"""Each recipe of docs/guides/nested-data.md, as it is written there, on a made-up file of its format."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytrec_eval

from factors.events.options import DataOptions
from factors.tables.reading import read_table
from tests.studies import blocks, call_command
from tuner import Study

START = pd.Timestamp("2024-03-01")
GUIDE = "docs/guides/nested-data.md"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, short_searches):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follow(capsys):
    """Runs the n-th recipe for a file. Returns the study's table for it, and the rows that this reads."""

    def follow(file, n=0):
        command = [block for block in blocks(GUIDE, "sh") if f"init {file} " in block][n]
        result = call_command(capsys, *shlex.split(command.replace("\\\n", ""))[1:])
        assert result.returncode == 0, result.stderr
        study = tomllib.loads(Path("study.toml").read_text())
        keys = {name: study[name] for name in ("events", "candidates") if name in study}
        options = DataOptions.model_validate(keys).events
        with read_table(options, Path(), "events") as table:
            texts = {
                name: table.array(f"coalesce({table.text(n)}, '')") for n, name in enumerate(table.names)
            }
        return options, pd.DataFrame(texts)

    return follow


def visits():
    """40 users' 8 events each: the user, the item and the time."""
    random = np.random.default_rng(0)
    return [
        (user, int(item), START + pd.Timedelta(seconds=int(second)))
        for user in range(40)
        for item, second in zip(random.choice(30, 8, False), random.integers(0, 5_000_000, 8), strict=True)
    ]


def write(name, lines):
    Path(name).write_text(
        "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    )


def write_tracks():
    write(
        "tracks.jsonl",
        (
            {
                "anonymousId": f"a{u}",
                "timestamp": t.isoformat(),
                "properties": {"product_id": f"p{i}", "price": i},
            }
            for u, i, t in visits()
        ),
    )


def write_ga4():
    events = [
        {
            "event_timestamp": str(t.value // 1000),
            "event_name": "purchase" if i % 2 else "view_item",
            "user_pseudo_id": f"3201446{u:02}.1704245990",
            "items": [{"item_id": f"SKU{n}", "price": 5.0} for n in ([i, i + 30] if i % 2 else [i])],
        }
        for u, i, t in visits()
    ]
    others = [{"event_name": "page_view", "items": []}, {"event_name": "view_item_list"}]
    write("ga4.jsonl", [*(events[0] | other for other in others), *events])


def write_otto():
    sessions = {}
    for user, item, time in visits():
        event = {"aid": item, "ts": time.value // 10**6, "type": ["clicks", "carts", "orders"][item % 3]}
        sessions.setdefault(user, []).append(event)
    write("otto.jsonl", ({"session": session, "events": events} for session, events in sessions.items()))


def write_mind():
    write(
        "behaviors.tsv",
        (
            f"{n}\tU{u}\t{t.month}/{t.day}/{t:%Y %I:%M:%S %p}\tN{i + 1} N{i + 2}\t"
            + " ".join(f"N{(i + step) % 30}-{int(step == 0)}" for step in (3, 0, 7, 11, 13))
            for n, (u, i, t) in enumerate(visits())
        ),
    )


def write_letor():
    write(
        "letor.txt",
        (f"{n % 3} qid:{n // 6} 1:0.{n % 7} {f'2:{n}.5 ' * (n % 2)}#docid = D{n}" for n in range(120)),
    )


def test_paths(follow):
    write_tracks()
    options, rows = follow("tracks.jsonl")
    assert (options.item, options.time, len(rows)) == ("properties.product_id", "timestamp", 320)
    assert "p0" not in Study("study.toml").recommend({"popular": 1}, k=30).item.tolist()


def test_init_finds_a_path_by_itself():
    write_tracks()
    events = Study.propose("tracks.jsonl")._workspace.file.events
    assert (events.user, events.item) == ("anonymousId", "properties.product_id")


def test_a_request_may_have_nested_rows():
    write_tracks()
    events = {
        "path": "tracks.jsonl",
        "user": "anonymousId",
        "item": "properties.product_id",
        "time": "timestamp",
    }
    study = {"events": events | {"where": "properties.price > 0"}, "factors": {"knn": {"kind": "item-knn"}}}
    model = Study(study).fit({"knn": 1})
    nested = [{"properties": {"product_id": item, "price": price}} for item, price in (("p3", 3), ("p4", 0))]
    assert model.recommend(history=nested) == model.recommend(history=["p3"]) != model.recommend()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_model_reranks_nested_candidates(frame):
    rows = [
        {"request": {"id": n // 3}, "item": n, "label": n % 3 == 2, "by": {"model": {"ctr": n % 3 or None}}}
        for n in range(12)
    ]
    factors = {"ctr": {"kind": "column", "column": "by.model.ctr"}}
    model = Study({"candidates": {"data": frame(rows), "user": "request.id"}, "factors": factors}).fit(
        {"ctr": 1}
    )
    assert np.asarray(model.rerank(frame(rows), k=2)["item"]).tolist() == [2, 1, 5, 4, 8, 7, 11, 10]


def test_a_model_takes_rows_as_the_query_gives_them():
    orders = pd.DataFrame([{"customer": u, "skus": [i, i + 1], "time": t} for u, i, t in visits()])
    query = tomllib.loads(blocks(GUIDE, "toml")[0])["events"]["query"]
    flat = orders.explode("skus").rename(columns={"customer": "user", "skus": "item"})
    assert Study.propose(orders, query=query)._workspace.file.events.query == query
    reshaped, plain = (
        Study({"events": events, "factors": {"knn": {"kind": "item-knn"}}}).fit({"knn": 1})
        for events in ({"data": orders, "query": query}, {"data": flat})
    )
    assert reshaped.recommend(history=flat[:2]) == plain.recommend(history=flat[:2]) != plain.recommend()


def test_ga4(follow):
    write_ga4()
    options, rows = follow("ga4.jsonl")
    assert (options.user, options.item, options.time) == ("user_pseudo_id", "item_id", "event_timestamp")
    assert len(rows) == sum(1 + item % 2 for _, item, _ in visits())
    assert {*rows.user_pseudo_id} == {f"3201446{user:02}.1704245990" for user in range(40)}


def test_otto(follow):
    write_otto()
    options, rows = follow("otto.jsonl")
    assert (options.user, options.item, options.time) == ("session", "item", "time")
    assert rows.iloc[:, :3].to_numpy().tolist() == [
        [f"{u}", f"{i}", f"{t.value // 10**6}"] for u, i, t in visits()
    ]


def test_mind_as_candidates_counts_only_earlier_clicks(follow):
    write_mind()
    options, rows = follow("behaviors.tsv")
    assert (options.user, options.time, len(rows), rows.clicked.astype(int).sum()) == (
        "impression",
        "time",
        1600,
        320,
    )
    clicks = visits()
    for row in rows[::37].itertuples():
        now = clicks[int(row.impression)][2]
        assert int(row.clicks) == sum(f"N{item}" == row.item and time < now for _, item, time in clicks)


def test_mind_as_events(follow):
    write_mind()
    options, rows = follow("behaviors.tsv", 1)
    assert (options.user, options.item, options.time) == ("reader", "item", "time")
    assert rows.to_numpy().tolist() == [[f"U{user}", f"N{item}", str(time)] for user, item, time in visits()]


def test_letor(follow):
    write_letor()
    options, rows = follow("letor.txt")
    assert (options.user, options.item, len(rows)) == ("qid", "doc", 120)
    assert rows[6:8].to_numpy().tolist() == [["1", "6", "0", "0.6", "0"], ["1", "7", "1", "0", "7.5"]]


def test_trec_metrics_equal_pytrec_eval(follow):
    random = np.random.default_rng(0)

    def drawn(queries, count, values):
        return {f"{q}": {f"D{d}": values() for d in random.choice(120, count, False)} for q in queries}

    # One query has no judgements, and one was never run.
    qrels = drawn(range(1, 31), 25, lambda: int(random.integers(-1, 4)))
    runs = {name: drawn(range(30), 40, lambda: round(random.normal(), 6)) for name in ("bm25", "dense")}
    write("qrels.txt", (f"{q}\t0\t{d}\t{grade}" for q in qrels for d, grade in qrels[q].items()))
    for name, run in runs.items():
        write(f"{name}.run", (f"{q} Q0 {d}  1 {score} tag" for q in run for d, score in run[q].items()))
    follow("qrels.txt")
    study = tomllib.loads(Path("study.toml").read_text()) | {"ap_divisor": "relevant"}
    assert [*study["factors"]] == [*runs]

    def require_equal(factors, weights, run, k):
        names = {"ndcg": "ndcg_cut", "map": "map_cut", "recall": "recall", "precision": "P", "hit": "success"}
        names = {f"{ours}@{k}": f"{theirs}_{k}" for ours, theirs in names.items()}
        names |= {"mrr@100": "recip_rank"} if k == 100 else {}
        theirs = pytrec_eval.RelevanceEvaluator(qrels, {*names.values()}).evaluate(run).values()
        ours = Study(study | {"factors": factors}).evaluate(weights, users="all", metrics=[*names]).metrics
        means = {name: np.mean([query[measure] for query in theirs]) for name, measure in names.items()}
        assert ours == pytest.approx(means, abs=1e-9)

    both, blend = {name: {"kind": "column"} for name in runs}, {"bm25": 0.75, "dense": 0.25}
    require_equal({"bm25": both["bm25"]}, {"bm25": 1}, runs["bm25"], 100)
    require_equal(both, {"dense": 1}, runs["dense"], 10)
    lists = Study(study | {"factors": both}).recommend(blend, k=100).groupby("user")
    blended = {query: dict(zip(rows.item, -1.0 * rows["rank"], strict=True)) for query, rows in lists}
    require_equal(both, blend, blended, 100)

    tied = {q: {d: float(round(score)) for d, score in run.items()} for q, run in runs["bm25"].items()}
    write("bm25.run", (f"{q} Q0 {d} 1 {score} tag" for q in tied for d, score in tied[q].items()))
    (order,) = blocks(GUIDE, "sql")
    study["candidates"]["query"] = study["candidates"]["query"].replace("AS dense", f"AS dense, {order}")
    require_equal({"bm25_order": {"kind": "column"}}, {"bm25_order": 1}, tied, 100)


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (write_ga4, "ga4.jsonl"),
        (write_otto, "otto.jsonl"),
        (write_otto, "otto.jsonl --item events"),
        (write_mind, "behaviors.tsv"),
        (write_mind, "behaviors.tsv --user column2 --item column5"),
        (write_letor, "letor.txt"),
        (write_letor, "letor.txt --label label"),
    ],
)
def test_a_refusal_points_to_the_recipes(make, arguments, capsys):
    make()
    result = call_command(capsys, "init", *arguments.split())
    assert (result.returncode != 0, GUIDE in result.stderr) == (True, True), result.stderr
