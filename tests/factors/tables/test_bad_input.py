import gzip
import json
import os

import duckdb
import pytest
from pydantic import ValidationError

from factors.errors import InputError
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.tables import decoding
from factors.tables.decoding import zstd

HEADER = "user,item,time\n"
GOOD = HEADER + "".join(f"{user},i{n},{n}\n" for user in (17850, 17851, 17852) for n in range(5))
PRICED = "user,item,price\na,x,1\nb,y,2\n"

# The events file, its options, and parts of the message.
BAD_EVENTS = [
    (None, {}, ["events.csv: no such file"]),
    (None, {"path": "."}, ["the folder has no files"]),
    ("", {}, ["events.csv: the file is empty"]),
    (HEADER, {}, ["a header but no rows"]),
    (b"PK\x03\x04\x14\x00", {}, ["workbook", "CSV"]),
    (b"PAR1\x15\x00", {}, ["not a readable Parquet file"]),
    (gzip.compress(GOOD.encode(), mtime=0)[:-12], {}, ["gzip file is damaged"]),
    ("user,item\na,Александр\n".encode("cp1251"), {}, ["line 2: not utf-8", "events.encoding"]),
    ("user,item\na,Łódź\n".encode("cp1250"), {}, ["line 2: not utf-8", "cp1250"]),
    ("user,item\nb,y\na,Zoë\n".encode() + b"c,Jos\xe9\n", {}, ["line 4: not utf-8", "cp1252"]),
    ('{"user": 1}'.encode("utf-16"), {}, ["line 1: not utf-8", "events.encoding"]),
    (gzip.compress(b'{"user": 1, "item": 2}\n' * 9999)[:-12], {}, ["damaged or cut short"]),
    (b"ARROW1\0\0", {}, ["Arrow", "Write it as Parquet"]),
    ("1 2 14 11\n2 1 5\n3 2 5 3 1\n", {}, ["each line must be one event"]),
    ('{"user": 1}\n\n{"user": \n', {}, ["events.csv, record 2: not JSON Lines"]),
    ('user\titem\na\t"x\nb\ty\nc\t12"\n', {}, ["line 2: a quote opens here", "events.quoted = false"]),
    (HEADER + 'a,x,1\nb,"y\nc,z"\n', {"skip_ragged": True}, ["line 3: a quote is not closed"]),
    (HEADER + "a,x\na,x,1\nb,y,soon\n", {"skip_ragged": True}, ['line 4: "soon"']),
    (HEADER + "a,x,2024-07-01 10:00:00 BST\n", {}, ["BST, which may mean several zones"]),
    (HEADER + "a,x,10:00 IST 2024\n", {"time_format": "%H:%M %Z %Y"}, ["IST, which may mean"]),
    (HEADER + "a,x,2024-07-01 13:00 PM\n", {}, ['"2024-07-01 13:00 PM"']),
    (
        "user,item\na,b\na,Zoë\n".encode("cp1252"),
        {"encoding": "utf-8"},
        ["line 3: not utf-8", "events.encoding"],
    ),
    ("user,item\na,Zoë\n".encode() + b"b,Jos\xe9\n", {}, ["line 3: not utf-8", "events.encoding"]),
    ("user_id,item_id,ts\n1,2,3\n", {}, ['no column "user". Found user_id, item_id, ts. Set events.user.']),
    (GOOD, {"time": "when"}, ['no column "when"', "events.time"]),
    (GOOD, {"item": "USER"}, ["events.user and events.item are both"]),
    ("user,item,item\n1,2,3\n", {}, ['2 columns are named "item"']),
    ("1,2,3\n4,5,6\n", {}, ["no header", "events.columns"]),
    ("user item\na b\n", {}, ["Set events.delimiter"]),
    (
        "1,2,3\n4,5,6\n",
        {"columns": ["user", "item"]},
        ["line 1: events.columns has 2 columns, but this row has 3"],
    ),
    ("Title\n\n" + HEADER + 'a,"x\ny",1\n\nb,y\n', {}, ["events.csv, line 7: the header has 3", "'b,y'"]),
    (GOOD + "a,x,1,2\n", {}, ["line 17", "this row has 4", "events.skip_ragged = true"]),
    (HEADER + 'a,x,1\nb,"y,2\nc,z,3\n', {}, ["line 3: a quote is not closed", "events.quoted"]),
    (
        "Title\n" + HEADER + 'a,"x\ny",1\n\n,,\nb,y,2\nb,z,soon\n',
        {},
        ['line 8: "soon" in column time', "time_format"],
    ),
    (HEADER + "a,x,2024-01-01\nb,y,\n", {}, ['line 3: "" in column time is not a readable time']),
    (HEADER + "a,x,1\nb,y,nan\n", {}, ['line 3: "nan"']),
    (HEADER + "a,x,2024-01-01\nb,y,2024-02-30\n", {}, ['line 3: "2024-02-30"']),
    (HEADER + "a,x,2024-01-01\na,y,2024-01-02\nb,y,01/02/24\n", {}, ['line 4: "01/02/24"']),
    (
        HEADER + "a,x,01/02/2024 08:30\n",
        {},
        ["line 2", "day or the month", 'time_format, such as "%d/%m/%Y %H:%M" or'],
    ),
    (HEADER + "a,x,13/01/2024\na,y,14/01/2024\nb,y,01/13/2024\n", {}, ['line 4: "01/13/2024"']),
    (
        HEADER + "a,x,1704153600\na,y,1704153601\nb,y,1704153600000\n",
        {},
        ["line 4", "seconds and milliseconds"],
    ),
    (GOOD, {"time_format": "%Y-%m"}, ["line 2", 'events.time_format, which is "%Y-%m"']),
    (GOOD, {"time_format": "%Q"}, ["events.time_format: ", "strptime"]),
    (
        "user,item,sent\na,x,01.02.2024\na,y,02.02.2024\nb,y,never\n",
        {"where": "sent > '2024-01-01'"},
        ['line 4: "never" in column sent'],
    ),
    (HEADER + 'a,x,1\nb, "y": "z", "w": 2\n', {}, ["line 3: a quote is not closed, or text follows it"]),
    (HEADER + "a,7,1\na,8,2\nb,7.0,3\n", {}, ['item IDs "7" and "7.0" would be two items']),
    (HEADER + 'a,"4,00639E+12",1\n', {}, ['"4,00639E+12" were rounded']),
    (HEADER + ",x,1\n", {}, ["no rows are left: 1 with no user"]),
    (PRICED, {"where": "price > 5"}, ["no rows are left: 2 not matching events.where"]),
    (PRICED, {"where": "price >"}, ["events.where: can't evaluate", "one SQL expression"]),
    (PRICED, {"where": "cost > 0"}, ["cost", "The columns are user, item, price"]),
    (PRICED, {"where": "price"}, ["is not true or false"]),
    (PRICED, {"where": "user > 5"}, ["IDs and codes like 007 are text"]),
    (PRICED, {"where": "unnest([true, false])"}, ["one value for each row"]),
    (PRICED + "c,z,n/a\n", {"where": "price > 0"}, ['line 4: "n/a" in column price is not a number']),
    ("user;item;price\na;x;1,250\n", {"where": "price > 2"}, ['line 2: "1,250"', "events.decimal"]),
]

# Another file's text, the study's other tables, and parts of the message.
BAD_STUDIES = [
    ("user,land\n17851.0,DE\n", {"users": {"path": "other"}}, ['has "17851.0"; the events have "17851"']),
    ("id,land\n17850,DE\n", {"users": {"path": "other"}}, ['other: no column "user"', "users.id"]),
    ("user,land\n17850,DE\n17851.0,FR\n", {"users": {"path": "other"}}, ['"17851" and "17851.0"']),
    (
        HEADER + GOOD.removeprefix(HEADER).replace(",i", ",0"),
        {"split": {"kind": "given", "test": "other"}},
        ["only 0 of its 5 item IDs"],
    ),
    ("user,item\n17850.0,i1\n", {"split": {"kind": "given", "test": "other"}}, ['"17850" and "17850.0"']),
    ("user,land\n", {"users": {"path": "other"}}, ["has no user IDs"]),
    ("item,kind\ni1,a\ni2\n", {"items": {"path": "other"}}, ["other, line 3", "items.delimiter"]),
    ("", {"users": {"path": "events.csv", "id": "time"}}, ["users.id", '"user"']),
    ("I1\nI2\n", {"items": {"only": "other"}}, ['has "I1"; the events have "i1"', "items.fold_case"]),
    ("\n", {"items": {"only": "other"}}, ["other: the file is empty"]),
    ("", {"items": {"derive": {"x": "lenght(item)"}}}, ["items.derive.x", "lenght"]),
    (GOOD, {"items": {"path": "other"}, "split": {"kind": "given", "test": "other"}}, ["would leak"]),
    (GOOD, {"split": {"kind": "given", "test": "other"}}, ["nobody is left", "exclude_seen"]),
    (
        HEADER + "a,x,2024-01-01\n",
        {"split": {"kind": "given", "test": "other"}},
        ["dates, the other numbers"],
    ),
    (
        "",
        {"split": {"min_items": 6}},
        ["nobody is left to evaluate", "3 with fewer", "Lower split.min_items"],
    ),
    ("", {"split": {"n": 5}}, ["3 with no training item"]),
    ("", {"split": {"targets": "item = 'i0' OR user = '17850'"}}, ["need 2 users, but 1 is left"]),
    ("", {"split": {"tune_users": 4}}, ["only 3 users can be evaluated", "Lower split.tune_users"]),
    ("", {"split": {"tune_users": 2, "test_users": 2}}, ["split.tune_users or split.test_users"]),
    ("", {"split": {"kind": "time", "at": 9}}, ["split.at: 9", "from 0 to 4"]),
    ("", {"split": {"kind": "time", "at": "2024-01-01"}}, ["does not divide the events"]),
    ("", {"split": {"kind": "time", "at": "01/02/2024"}}, ["not a clear time"]),
    (
        PRICED,
        {"options": {"path": "other"}, "split": {"kind": "last"}},
        ["needs a time order", "events.ordered"],
    ),
]

BAD_OPTIONS = [
    ({"events": {"path": "e", "delimiter": ""}}, "one to four characters"),
    ({"events": {"path": "e", "encoding": "klingon"}}, "unknown encoding"),
    ({"events": {"path": "e", "time": "t", "ordered": True}}, "no time column"),
    ({"split": {"kind": "time"}}, "needs at"),
    ({"split": {"test": "test.csv"}}, 'only for kind = "given"'),
    ({"split": {"n": 0}}, "greater than or equal to 1"),
]


def assert_says(error, parts):
    assert all(part in str(error.value) for part in parts), str(error.value)


@pytest.mark.parametrize("events, options, parts", BAD_EVENTS, ids=[case[2][0] for case in BAD_EVENTS])
def test_bad_events(read, events, options, parts):
    with pytest.raises(InputError) as error:
        read(events, options=options)
    assert_says(error, parts)


@pytest.mark.parametrize("before", ["a,x,1", "  ", ""])
def test_an_open_quote_in_a_large_file_is_found(read, before):
    with pytest.raises(InputError, match="line 4: a quote is not closed, or text follows it: '\"b,y,2'"):
        read(f'{HEADER}a,x,1\n{before}\n"b,y,2\n' + f"{'c' * 100},z,3\n" * 200_000)


@pytest.mark.parametrize("start", ["user,item\n", '{"user": 1, "item": 2}\n'])
@pytest.mark.parametrize("rows_before", [0, 500])
def test_a_line_past_the_limit_is_refused(read, monkeypatch, start, rows_before):
    monkeypatch.setattr(decoding, "CHUNK_SIZE", 100)
    monkeypatch.setattr(decoding, "MAX_LINE_LENGTH", 1000)
    with pytest.raises(InputError, match=f"line {rows_before + 2}: the line is longer than the limit"):
        read(start * (rows_before + 1) + "x" * 1001)


def test_a_json_list_on_one_line_is_held_to_no_line_limit(read, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_SIZE", 100)
    monkeypatch.setattr(decoding, "MAX_LINE_LENGTH", 1000)
    assert len(read(json.dumps([{"user": n, "item": "x"} for n in range(100)])).user_ids) == 100


@pytest.mark.parametrize(
    "text",
    [
        "user,item" + "".join(f",c{n}" for n in range(9_999)) + "\n",
        '"user","item"' + ',"c"' * 100_000 + "\n",
        "user,item\na,x\n" + "x," * 300_000 + "\n",
    ],
    ids=["header", "quoted header", "row"],
)
def test_columns_past_the_limit_are_refused(read, text):
    with pytest.raises(InputError, match=r"line \d: there are more columns than the limit of 10,000"):
        read(text)


@pytest.mark.parametrize("row", [b"a,x\n", b'{"user": 1, "item": 2}\n'])
@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_file_that_unpacks_past_the_limit_is_refused(read, row, pack):
    with pytest.raises(InputError, match="unpacks to more than the limit of 200 times"):
        read(pack(row * (10**7 // len(row))) * 100)


def test_parquet_that_unpacks_past_the_limit_is_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr("factors.tables.limits.FREE_EXPANSION", 0)
    duckdb.sql("SELECT 'a' AS user, 'x' AS item FROM range(500000)").write_parquet(
        str(tmp_path / "e.parquet")
    )
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read(None, options={"path": "e.parquet"})


@pytest.mark.parametrize("tables", [{"users": {"path": "pipe"}}, {"items": {"only": "pipe"}}])
def test_a_pipe_is_refused_and_not_waited_for(read, tmp_path, tables):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: this is a pipe"):
        read(GOOD, **tables)


def test_ids_too_long_for_their_floats_are_refused(read, tmp_path):
    duckdb.sql("SELECT 123456789::FLOAT AS user, 'x' AS item").write_parquet(str(tmp_path / "e.parquet"))
    with pytest.raises(InputError, match="the IDs were rounded"):
        read(None, options={"path": "e.parquet"})


def test_a_list_of_dates_is_not_a_time(read, tmp_path):
    rows = duckdb.sql("SELECT 'a' AS user, 'x' AS item, [DATE '2024-01-01', DATE '2024-01-02'] AS time")
    rows.write_parquet(str(tmp_path / "e.parquet"))
    with pytest.raises(InputError, match=r"row 1: .* is not a readable time"):
        read(None, options={"path": "e.parquet"})


@pytest.mark.parametrize("other, tables, parts", BAD_STUDIES, ids=[case[2][0] for case in BAD_STUDIES])
def test_bad_studies(read, other, tables, parts):
    with pytest.raises(InputError) as error:
        split_log(read(GOOD, {"other": other}, **tables))
    assert_says(error, parts)


@pytest.mark.parametrize("tables, message", BAD_OPTIONS)
def test_bad_options(tables, message):
    with pytest.raises(ValidationError, match=message):
        DataOptions.model_validate({"events": {"path": "e"}} | tables)
