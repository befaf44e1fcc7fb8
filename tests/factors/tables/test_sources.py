"""Several files, a frame, nested values or a query's result as one table."""

import json
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import DataOptions, EventsOptions
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.tables.expressions import evaluate
from factors.tables.options import TableOptions
from factors.tables.reading import read_table

EVENTS = pd.DataFrame(
    {
        "user": [float(n // 6) for n in range(60)],
        "item": pd.Categorical(f" i{n * 7 % 11}" for n in range(60)),
        "time": pd.date_range("2024-01-01", periods=60, freq="7h", tz="Europe/Berlin"),
        "price": [n % 9 for n in range(60)],
    }
)


def fingerprint(folder, **source):
    options = DataOptions(events=source | {"where": "price > 0"}, split={"kind": "last"})
    return split_log(read_log(options, folder))[0].fingerprint


def options_of(source, **keys):
    return TableOptions(**{"data" if hasattr(source, "columns") else "path": source}, **keys)


def write_json(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path.name


def ids(folder, source, name="item", **keys):
    with read_table(options_of(source, **keys), folder, "events") as table:
        column = table.column(name, "item")
        return table.check_ids(column, "item", table.codes(column)).values


def cells(folder, source, **keys):
    with read_table(options_of(source, **keys), folder, "events", ["user"]) as table:
        columns = [table.array(f"coalesce({table.text(n)}, '')").tolist() for n in range(len(table.names))]
        return dict(zip(table.names, columns, strict=True))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table, lambda f: f.set_index("user")])
def test_a_frame_gives_what_its_file_gives(tmp_path, frame):
    EVENTS.astype({"user": int}).to_csv(tmp_path / "e.csv", index=False)
    assert fingerprint(tmp_path, data=frame(EVENTS)) == fingerprint(tmp_path, path="e.csv")
    assert "data" not in TableOptions(data=frame(EVENTS)).model_dump()


@pytest.mark.parametrize("source", [{}, {"data": [1]}, {"data": EVENTS, "path": "e.csv"}])
def test_a_table_has_one_source(source):
    with pytest.raises(ValidationError, match="path"):
        TableOptions(**source)


@pytest.mark.parametrize(
    "path", ["parts", "parts/*", "**/p*.parquet", ["parts/price=[0-4]", "parts/*=[5-8]"]]
)
def test_spark_s_parts_are_one_table(tmp_path, path):
    EVENTS.to_parquet(tmp_path / "parts", partition_cols=["price"], basename_template="p{i}.parquet")
    (tmp_path / "parts" / "_SUCCESS").write_text("{}")
    assert len(TableOptions(path=path).files(tmp_path)) == 9
    assert fingerprint(tmp_path, path=path) == fingerprint(tmp_path, data=EVENTS)


def test_files_are_matched_by_column_name_and_rows_know_their_file(tmp_path):
    (tmp_path / "views.csv").write_text("Item;User\nx;1\ny;2\n")
    pd.DataFrame({"user": [3.0], "item": ["z"], "paid": [5]}).to_parquet(tmp_path / "orders.parquet")
    assert cells(tmp_path, ["views.csv", "orders.parquet"]) == {
        "Item": ["x", "y", "z"],
        "User": ["1", "2", "3"],
        "filename": ["views.csv", "views.csv", "orders.parquet"],
        "paid": ["", "", "5"],
    }
    assert list(cells(tmp_path, "views.csv")) == ["Item", "User"]


def test_an_error_names_the_file_that_has_the_row(read):
    files = {"1.csv": "user,item,time\na,x,1\n", "2.csv": "user,item,time\na,y,2\nb,y,soon\n"}
    with pytest.raises(InputError, match=r'2\.csv, line 3: "soon"'):
        read(None, files, options={"path": "?.csv"})


def test_a_file_that_lacks_a_needed_column_is_refused(read):
    with pytest.raises(InputError, match=r'2\.csv: no column "user", which other files have'):
        read(None, {"1.csv": "user,item\na,x\n", "2.csv": "buyer,item\na,y\n"}, options={"path": "?.csv"})


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_nanoseconds_are_not_ties(read, ages, tmp_path, zone):
    times = pd.DatetimeIndex([1704153600000000002, 1704153600000000001], tz=zone)
    frame = pd.DataFrame({"user": "a", "item": ["new", "old"], "time": times})
    frame.to_parquet(tmp_path / "e.parquet")
    for source in ({"path": "e.parquet"}, {"data": frame}):
        log = read_log(DataOptions(events=source), tmp_path)
        assert ages(whole_log(log)) == {("a", "new"): 0, ("a", "old"): 1}
    assert frame["time"].dtype == times.dtype


@pytest.mark.parametrize(
    ("stray", "text"),
    [("007", "007"), ("POST", "POST"), (2.5, "2.5"), (True, "true"), (2**70, str(2**70)), (None, "")],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_rare_value_among_pandas_objects_is_kept(tmp_path, stray, text, dtype):
    values = [*range(2, 5002)]
    values[1237] = stray
    found = cells(tmp_path, pd.DataFrame({"item": pd.Series(values, dtype=object).astype(dtype)}))["item"]
    assert found[1236:1239] == ["1238", text, "1240"]


def test_pandas_objects_read_as_their_file_would(tmp_path):
    mixed = [17850.0, "v1.0", b"x", Decimal("3.00"), float("nan"), pd.NA]
    frame = pd.DataFrame({"item": mixed, "flag": [True, float("nan"), False, None, pd.NA, True]})
    assert cells(tmp_path, frame) == {
        "item": ["17850", "v1.0", "x", "3", "", ""],
        "flag": ["true", "", "false", "", "", "true"],
    }
    assert frame["item"].tolist()[:4] == mixed[:4]


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_a_frame_needs_only_its_own_library(tmp_path, library):
    EVENTS.astype({"user": int}).to_csv(tmp_path / "e.csv", index=False)
    script = f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {{"pyarrow", "pandas", "polars"}} - {{"{library}"}}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import pathlib, {library}
from factors.events.log import read_log
from factors.events.options import DataOptions
frame = {library}.read_csv(sys.argv[1])
options = DataOptions(events={{"data": frame}}, items={{"derive": {{"a": "item || 'x'"}}}})
log = read_log(options, pathlib.Path())
print(len(log.user_ids), len(log.item_ids))
"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "e.csv"], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("10 11\n", "")


def every_source(folder, records):
    """The same records as JSON Lines, Parquet and each kind of frame."""
    pl.DataFrame(records).write_parquet(folder / "e.parquet")
    frames = pd.DataFrame(records), pl.DataFrame(records), pa.Table.from_pylist(records)
    return [write_json(folder / "e.jsonl", records), "e.parquet", *frames]


def test_names_that_differ_only_in_case_are_two_columns(tmp_path):
    for source in every_source(tmp_path, [{"id": "a", "ID": "b"}]):
        assert cells(tmp_path, source) == {"id": ["a"], "ID": ["b"]}
    nested = write_json(tmp_path / "n.jsonl", [{"p": {"id": 1}}, {"p": {"ID": 2, "a/b": 3}}])
    assert [cells(tmp_path, nested)[name] for name in ("p.id", "p.ID", "p.a/b")] == [
        ["1", ""],
        ["", "2"],
        ["", "3"],
    ]
    with pytest.raises(InputError, match="Call it ID_ in the query"):
        cells(tmp_path, "e.jsonl", query="SELECT ID FROM rows")
    assert cells(tmp_path, "e.jsonl", query="SELECT ID_ AS item FROM rows") == {"item": ["b"]}


def test_floats_with_fractions_are_no_ids(tmp_path):
    records = [{"item": 7.0}, {"item": 320144663.1704245996}]
    for source in [*every_source(tmp_path, records), pd.DataFrame({"item": ["x", records[1]["item"]]})]:
        with pytest.raises(InputError, match=r'row 2: "320144663\.1704246" in column item is a float'):
            ids(tmp_path, source)
    assert ids(tmp_path, pd.DataFrame({"item": [7.0, None]})) == ["7"]
    assert ids(tmp_path, pd.DataFrame({"item": ["320144663.1704246"]})) == ["320144663.1704246"]


NESTED = [
    {
        "user": "a",
        "about": {"sku": " 007", "maker": {"id": 5}, "tags": ["x", "y"]},
        "cart": [{"n": 1}, {"n": 2}],
    },
    {"user": "b", "about": None, "cart": [{"n": 10}]},
]


def test_a_path_leads_into_an_object(tmp_path):
    for source in every_source(tmp_path, NESTED):
        found = cells(tmp_path, source)
        assert [found[f"about.{path}"] for path in ("sku", "maker.id", "tags")] == [
            ["007", ""],
            ["5", ""],
            ["x|y", ""],
        ]


def test_paths_hold_across_files_and_uneven_records(tmp_path):
    write_json(
        tmp_path / "1.jsonl", [{"user": 1, "p": {"a": 1}}, {"user": 2, "p": []}, {"user": 3, "p": "x"}]
    )
    write_json(tmp_path / "2.jsonl", [{"user": 4, "p": None}])
    pl.DataFrame([{"user": 5, "p": {"b": "y", "a": 2}}]).write_parquet(tmp_path / "3.parquet")
    found = cells(tmp_path, "?.*")
    assert (found["p.a"], found["p.b"][4], found["p"][2]) == (["1", "", "", "", "2"], "y", "x")


def test_a_real_name_beats_a_path_and_a_look_up_table_gets_none(tmp_path):
    records = [{"a.b": "flat", "a": {"b": "inner"}, "by_item": {f"i{n}": 1}} for n in range(600)]
    found = cells(tmp_path, write_json(tmp_path / "e.jsonl", records))
    assert ([*found], found["a.b"][0]) == (["a.b", "a", "by_item"], "flat")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("about", r"is an object.*about\.sku"),
        ("cart", "several values.*nested-data"),
        ("cart.n", "no column.*nested-data"),
    ],
)
def test_an_object_or_a_list_is_no_id(tmp_path, name, message):
    for source in every_source(tmp_path, NESTED):
        with pytest.raises(InputError, match=message):
            ids(tmp_path, source, name)


@pytest.mark.parametrize(
    "form",
    ["[{0}, {1}]", "['a{0}']", '{{"sku": {0}}}', "N{0}-1 N{1}-0 N{2}-0 N{3}-0 N{4}-0", "{0},{1},{2},{3},{4}"],
)
def test_a_list_written_as_text_is_no_id(tmp_path, form):
    with pytest.raises(InputError, match=r"hold several values.*nested-data"):
        ids(tmp_path, pd.DataFrame({"item": [form.format(*range(n, n + 5)) for n in range(30)]}))


@pytest.mark.parametrize("form", ["[REC] {0}", "{{6F96-{0}}}", "{0} {1} {2} {3}", "DE{0} {1} {2} {3} {4} 00"])
def test_an_id_may_have_parts(tmp_path, form):
    assert (
        len(ids(tmp_path, pd.DataFrame({"item": [form.format(*range(n, n + 5)) for n in range(30)]}))) == 30
    )


def test_a_query_unnests_any_source(tmp_path):
    query = "SELECT user, line, line.n * 2 AS twice FROM (SELECT user, unnest(cart) AS line FROM rows);"
    for source in every_source(tmp_path, NESTED):
        found = cells(tmp_path, source, query=query)
        assert (found["user"], found["line.n"], found["twice"]) == (
            [*"aab"],
            ["1", "2", "10"],
            ["2", "4", "20"],
        )


def test_a_query_sees_numbers_and_dates_but_leaves_ids_as_they_are(tmp_path):
    (tmp_path / "e.csv").write_text(
        "An export\nuser;code;client;phone;price;day\n"
        "1.10;007;320144663.1704245996;+4917;9,5;31.01.2024\n1.1;8;1.2;+4918;10;01.02.2024\n"
    )
    query = "SELECT user, code, client, phone, price * 2 AS twice FROM rows ORDER BY price DESC, day"
    assert cells(tmp_path, "e.csv", query=query) == {
        "user": ["1.1", "1.10"],
        "code": ["8", "007"],
        "client": ["1.2", "320144663.1704245996"],
        "phone": ["+4918", "+4917"],
        "twice": ["20", "19"],
    }
    assert cells(tmp_path, "e.csv", query="SELECT arg_max(code, day) AS last FROM rows") == {"last": ["8"]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM read_csv('{folder}/e.csv')", "only the table `rows`"),
        ("FROM '{folder}/e.csv'", "only the table `rows`"),
        ("FROM glob('{folder}/*')", "only the table `rows`"),
        ("FROM cells", "only the table `rows`"),
        ("COPY rows TO '{folder}/copy.csv'", "one SELECT"),
        ("SET enable_external_access = true; FROM rows", "one SELECT"),
        ("SELEKT 1", "one SELECT"),
        ("SELECT colour FROM rows", "The columns of `rows` are user, item"),
        ("SELECT item::INTEGER FROM rows", "Convert a column"),
        ("FROM rows WHERE false", "gives no rows"),
    ],
)
def test_a_query_that_cannot_run_says_why(tmp_path, query, message):
    (tmp_path / "e.csv").write_text("user,item\na,x\n")
    with pytest.raises(InputError, match=rf"events\.query.*{message}"):
        cells(tmp_path, "e.csv", query=query.format(folder=tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == ["e.csv"]


def test_a_query_that_combines_or_reorders_rows_is_noticed(tmp_path):
    def notes(query, **keys):
        with read_table(EventsOptions(data=EVENTS, query=query, **keys), tmp_path, "events") as table:
            return table.notes

    counted = "SELECT *, count(*) OVER (PARTITION BY item) AS n FROM rows"
    assert "held out too" in notes(counted)[0]
    assert notes("SELECT user, unnest([item, 'x']) AS item FROM rows WHERE price > 0", ordered=True) == []
    assert notes(f"{counted} ORDER BY rowid", ordered=True)
    with pytest.raises(InputError, match="End it with ORDER BY"):
        notes(counted, ordered=True)


def test_attributes_from_the_events_have_no_query_of_their_own(tmp_path):
    items = {"data": EVENTS, "query": "SELECT item, count(*) AS sold FROM rows GROUP BY item"}
    with pytest.raises(InputError, match=r"items\.query.*only training rows"):
        read_log(DataOptions(events={"data": EVENTS}, items=items), tmp_path)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_sql_on_a_frame_may_see_its_own_row_only(tmp_path, frame):
    with read_table(options_of(frame(EVENTS)), tmp_path, "events") as table:
        assert evaluate(table, "price + 1", "event_weight", ())[:3].tolist() == [1, 2, 3]
        with pytest.raises(InputError, match="a window function"):
            evaluate(table, "sum(price) OVER ()", "event_weight", ())


def test_sql_takes_a_path_with_or_without_quotes(tmp_path):
    records = [{"p": {"kind": "p.kind", "n": 10}}, {"p": {"kind": "View", "n": 9}}]
    for source in every_source(tmp_path, records):
        with read_table(options_of(source), tmp_path, "events") as table:
            for sql in ("p.kind = 'p.kind'", '"p.n" > 9', "p.n * 2 > 19", "p.kind.lower() <> 'view'"):
                assert evaluate(table, sql, "where", ()).tolist() == [True, False]
