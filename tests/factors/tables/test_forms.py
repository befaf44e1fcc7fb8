import csv
import gzip
import io
import json
import random
import struct
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import fsspec
import numpy as np
import pytest

from factors.errors import InputError
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.tables import decoding, delimited
from factors.tables.decoding import TextFile, zstd
from factors.tables.delimited import DelimitedReader
from factors.tables.numbers import read_numbers
from factors.tables.options import TableOptions
from factors.tables.reading import read_ids, read_table

ITEMS = ["007", "7", "NA", "null", "nan", "Zoë", "Müller", "#1", "'x'", 'a "b", c;d|e', "17850.0"]
TIMES = [
    lambda t: t.strftime("%Y-%m-%d %H:%M:%S"),
    lambda t: t.strftime("%Y-%m-%dT%H:%M:%SZ"),
    lambda t: t.astimezone(timezone(timedelta(hours=t.day - 12, minutes=30))).isoformat(),
    lambda t: t.astimezone(timezone(timedelta(hours=t.day - 12))).strftime("%Y-%m-%d %H:%M:%S %z"),
    lambda t: t.strftime("%d.%m.%Y %H:%M"),
    lambda t: t.strftime("%d/%m/%Y %H:%M:%S"),
    lambda t: f"{t.month}/{t.day}/{t:%Y %I:%M %p}",
    lambda t: t.strftime("%Y/%m/%d %H:%M"),
    lambda t: t.strftime("%d %b %Y %H:%M"),
    lambda t: int(t.timestamp()),
    lambda t: int(t.timestamp()) * 1000,
    lambda t: t.timestamp(),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
STUDY = {
    "options": {"where": "unit_price > 2.5"},
    "items": {"path": "items.csv", "only": "only.txt", "derive": {"heavy": "weight >= 10"}},
    "split": {"kind": "time", "at": "2024-02-10"},
}


def simulate(rng):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return [
        (
            f"0{rng.randrange(15)}",
            rng.choice(ITEMS),
            start + timedelta(minutes=rng.randrange(90_000)),
            rng.choice([-3.0, 2.25, 2.75, 10.5, 100.0]),
        )
        for _ in range(150)
    ]


def clean(header, rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def encoded(rng, text, encoding):
    data = text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(encoding)
    return rng.choice([bytes, bytes, gzip.compress, zstd.compress])(data)


def as_people_save(rng, header, rows, encoding):
    mark, spelling = rng.choice(".,"), rng.choice([str, str.upper, lambda name: f" {name.title()} "])
    rows = [
        [str(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row] for row in rows
    ]
    rng.shuffle(rows)
    for empty in rng.sample([[], [""] * len(header), ["  "]], 2):
        rows.insert(rng.randrange(len(rows)), empty)
    title = rng.choice([[], [["Export, March; final"], []], [["Export"] + [""] * (len(header) - 1)]])
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(text, delimiter=rng.choice(",\t;|"), quoting=quoting, lineterminator="\n")
    writer.writerows([*title, map(spelling, header), *rows])
    return encoded(rng, text.getvalue(), encoding)


@pytest.fixture
def outcome(read, held_out, named):
    def outcome(events, items, only, encodings=(None, None, None)):
        study = STUDY | {
            "options": STUDY["options"] | {"encoding": encodings[0]},
            "items": STUDY["items"] | {"encoding": encodings[1], "only_encoding": encodings[2]},
        }
        folds, summary = split_log(read(events, {"items.csv": items, "only.txt": only}, **study))
        heavy = named(folds.tune[0].train.item_ids, folds.tune[0].train.item_attributes["heavy"])
        return folds.tune[0].train.fingerprint, held_out(folds), heavy, summary.rows, summary.rows_left_out

    return outcome


@pytest.mark.parametrize("seed", range(len(TIMES)))
def test_every_form_gives_one_result(outcome, seed):
    rng = random.Random(seed)
    header, events = ["user", "item", "time", "unit price"], simulate(rng)
    items, only = [(item, 1.5 * n) for n, item in enumerate(ITEMS)], "\n".join(ITEMS[1:])
    expected = outcome(clean(header, events), clean(["item", "weight"], items), only)
    assert expected[2] == {item: str(weight >= 10).lower() for item, weight in items}
    assert expected[4]["where"] == sum(price <= 2.5 for *_, price in events)

    events = [(user, item, TIMES[seed % len(TIMES)](time), price) for user, item, time, price in events]
    encodings = rng.choices(ENCODINGS, k=3)
    files = (
        as_people_save(rng, header, events, encodings[0]),
        as_people_save(rng, ["item", "weight"], items, encodings[1]),
        encoded(rng, f"\n{only} \n\n", encodings[2]),
    )
    assert outcome(*files, encodings) == expected


@pytest.mark.parametrize("time_type", ["TIMESTAMPTZ", "TIMESTAMP_NS", "VARCHAR"])
def test_parquet_gives_the_same_result(outcome, tmp_path, time_type):
    def parquet(name, columns):
        rows = duckdb.read_csv(str(tmp_path / name), all_varchar=True, quotechar='"', escapechar='"')
        rows.project(columns).write_parquet(str(tmp_path / "copy"))
        return (tmp_path / "copy").read_bytes()

    events = clean(["user", "item", "time", "unit_price"], simulate(random.Random(0)))
    expected = outcome(
        events, clean(["item", "weight"], zip(ITEMS, range(99), strict=False)), "\n".join(ITEMS)
    )
    events = parquet("events.csv", f"user, item, time::{time_type} AS time, unit_price::FLOAT AS unit_price")
    assert (
        outcome(events, parquet("items.csv", "item, weight::INT AS weight"), parquet("items.csv", "item"))
        == expected
    )


@pytest.mark.parametrize("name", ["e[1].csv", "e*.csv", "e?.csv", 'it\'s "e".csv', "user=9/é 1.csv"])
@pytest.mark.parametrize("is_parquet", [False, True])
def test_file_names_are_taken_literally(read, tmp_path, name, is_parquet):
    (tmp_path / "user=9").mkdir()
    content = "user,item\n17850,x\n"
    if is_parquet:
        duckdb.sql("SELECT 17850::DOUBLE AS user, 'x' AS item").write_parquet(str(tmp_path / "copy"))
        content = (tmp_path / "copy").read_bytes()
    assert read(content, {"e1.csv": "user,item\nother,y\n"}, options={"path": name}).user_ids == ["17850"]


@pytest.mark.parametrize(
    "cell, expected",
    [
        ("17850::DECIMAL(9, 2)", "17850"),
        ("100::DECIMAL(9, 0)", "100"),
        ("encode(' Zoë')", "Zoë"),
        ("unhex('ff41')", "\\xFFA"),
    ],
)
def test_parquet_ids_read_as_in_a_text_file(read, tmp_path, cell, expected):
    duckdb.sql(f"SELECT {cell} AS user, 'x' AS item").write_parquet(str(tmp_path / "events.parquet"))
    assert read(None, options={"path": "events.parquet"}).user_ids == [expected]


@pytest.mark.parametrize("sql_type", ["FLOAT", "DOUBLE"])
def test_nan_in_parquet_is_an_empty_cell(read, tmp_path, sql_type):
    rows = "VALUES ('1', 'a', '2'), ('1', 'b', 'NaN'), ('NaN', 'c', '2')"
    duckdb.sql(
        f"SELECT u::{sql_type} AS user, item, p::{sql_type} AS price FROM ({rows}) AS t(u, item, p)"
    ).write_parquet(str(tmp_path / "events.parquet"))
    assert read(None, options={"path": "events.parquet", "where": "price > 0"}).item_ids == ["a"]


def test_two_attribute_columns_of_one_name_are_refused_in_the_events_too(read):
    with pytest.raises(InputError, match='2 columns are named "city"'):
        read("user,item,city,city\nu,a,Bonn,Ulm\n", users={"path": "events.csv"})


@pytest.mark.parametrize(
    "cells, decimal, expected",
    [
        (["1,5", "−2", "", "1e-3"], None, [1.5, -2, np.nan, 0.001]),
        (["1.234,5", "1.000", "2 000,5"], None, [1234.5, 1000, 2000.5]),
        (["1,234.5", "1,000"], None, [1234.5, 1000]),
        (["0,125", "1,250"], None, [0.125, 1.25]),
        (["1,250"], ",", [1.25]),
        (["1,250"], ".", [1250]),
    ],
)
def test_numbers(tmp_path, cells, decimal, expected):
    (tmp_path / "t.csv").write_text("id;score\n" + "".join(f"a;{cell}\n" for cell in cells), "utf-8")
    table = read_table(TableOptions(path="t.csv", decimal=decimal), tmp_path, "scores", ["id", "score"])
    np.testing.assert_array_equal(read_numbers(table, 1), expected)


@pytest.mark.parametrize(
    "times, time_format",
    [
        (["02/01/24", "01/02/24"], "%d/%m/%y"),
        (["01/02/2024", "02/01/2024"], "%m/%d/%Y"),
        (["02.01.2024", "01.02.2024"], None),
        (["1704153600000000001", "1704153600000000002"], None),
        (["2024-01-01T10:00:00.000000001Z", "2024-01-01T10:00:00.000000002Z"], None),
        (["2024-01-01 10:30+01:00", "2024-01-01 10:00Z"], "%Y-%m-%d %H:%M%z"),
        (["2024-07-01 10:30:00 Europe/London", "2024-07-01 10:00:00 UTC"], None),
        (["1/31/2024 12:30 AM", "1/31/2024 1:00 AM"], None),
        (["Jan 31, 2024 12:30 PM", "31 January 2024 1:00 pm"], None),
        (["31-Jan-2024", "February 1, 2024"], None),
        (["9", "10"], None),
        (["-0.5", "0.25"], None),
    ],
)
def test_times_keep_their_order(read, ages, times, time_format):
    log = read(f"user;item;time\na;new;{times[1]}\na;old;{times[0]}\n", options={"time_format": time_format})
    assert ages(whole_log(log)) == {("a", "new"): 0, ("a", "old"): 1}


def test_the_summary_shows_words_of_a_table_that_is_not_utf_8(read):
    text = "user,item\n" + f"{'u' * 100},plain\n" * 12_000 + "a,Zoë\n"
    assert read(text.encode(), options={"encoding": "cp1252"}).notes == [
        'events.csv was read as cp1252, which gives "ZoÃ«". If that looks wrong, change events.encoding.'
    ]


@pytest.mark.parametrize("item, encoding", [("Zoë £5", "cp1252"), ("Łódź", "cp1250"), ("Ã©", "cp1252")])
def test_a_legacy_encoding_is_read_when_it_is_given(read, item, encoding):
    assert read(f"user,item\na,{item}\n".encode(encoding), options={"encoding": encoding}).item_ids == [item]


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["user,item\na,Müller\n", '{"user": "a", "item": "Müller"}'])
def test_only_utf_8_is_read_without_being_told(read, text, encoding):
    with pytest.raises(InputError, match=r"line \d: not utf-8 text.*events\.encoding"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), options={"encoding": encoding}).item_ids == ["Müller"]


def test_utf_16_is_refused_even_where_its_bytes_are_valid_utf_8(read):
    with pytest.raises(InputError, match=r"line 1: not utf-8 text.*utf-16"):
        read("\nuser,item\na,x\n".encode("utf-16-le"))


def with_a_long_window(data):
    """As `zstd --long=31` packs a stream."""
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


def in_parallel_frames(data):
    """As pzstd packs: each frame follows a skippable one that holds its size."""
    frames = zstd.compress(data[:15]), zstd.compress(data[15:])
    return b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)


@pytest.mark.parametrize("pack", [with_a_long_window, in_parallel_frames])
@pytest.mark.parametrize(
    "text", ["user,item\na,x\nb,y\n", '{"user":"a","item":"x"}\n{"user":"b","item":"y"}']
)
def test_every_kind_of_zstd_file_is_read(read, pack, text):
    assert set(read(pack(text.encode())).item_ids) == {"x", "y"}


@pytest.mark.parametrize("item", ["Александр", "山田", "🙂🙂🙂", "×÷§¶", "−2", "a\x1bb", "Ã©", "ÀÉÎÕÜàéîõü"])
def test_valid_utf_8_is_never_taken_for_another_encoding(read, item):
    assert read(f"user,item\na,{item}\n").item_ids == [item]


def test_a_stated_encoding_and_delimiter(read):
    options = {"encoding": "cp1251", "delimiter": "::", "columns": ["user", "item"]}
    assert read("1::Александр: a,b\n".encode("cp1251"), options=options).item_ids == ["Александр: a,b"]


def test_quotes_can_be_plain_characters(read):
    log = read('user\titem\na\t"x\nb\t"y" z\n', options={"quoted": False})
    assert set(log.item_ids) == {'"x', '"y" z'}


def test_a_title_that_is_a_column_name(read):
    log = read("User\nuser;item\na;x\nb;X\n")
    assert log.notes == [
        "events.csv was read from its header on line 2.",
        "Item IDs that differ from another only in case or accent coding: 1. items.fold_case joins them.",
    ]


def test_a_first_row_that_resembles_the_column_names_is_kept(read):
    log = read("user1,item1\nuser2,item2\n", options={"columns": ["user", "item"]})
    assert set(log.user_ids) == {"user1", "user2"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_small_text_files(tmp_path, encoding):
    (tmp_path / "ids").write_bytes('007\r\n\r\n "Zoë, B" \r\nNA\r\n007'.encode(encoding))
    assert TextFile(tmp_path / "ids", encoding).read() == '007\n\n "Zoë, B" \nNA\n007'
    assert read_ids(tmp_path / "ids", encoding) == ["007", "Zoë, B", "NA", "007"]


@pytest.mark.parametrize("as_array", [False, True])
def test_json_values_are_read_as_written(read, named, as_array):
    rows = [{"user": 10**23 + 1, "item": "007"}, {"item": 7, "user": "01-02-2024", "tags": ["a", "b"]}]
    text = json.dumps(rows, indent=1) if as_array else "\n\n".join(map(json.dumps, rows))
    log = read(zstd.compress(text.encode("utf-8-sig")), items={"path": "events.csv"})
    assert set(log.user_ids) == {str(10**23 + 1), "01-02-2024"}
    assert set(log.item_ids) == {"007", "7"}
    assert named(log.item_ids, whole_log(log).item_attributes["tags"]) == {"7": "a|b"}


def test_ragged_rows_can_be_skipped_and_are_counted(read):
    log = read("user,item\na,x\n\nb\n  \nc,y,1,2\nd,z\n", options={"skip_ragged": True})
    assert set(log.user_ids) == {"a", "d"}
    assert log.notes == ["Rows of events.csv left out: 2 with too few or too many cells."]


def test_a_cell_may_span_lines(read):
    assert read('user,item\na,"x\n\n,\ny"\n').item_ids == ["x\n\n,\ny"]
    assert read('user,item\na,"x\nb,y"\n', options={"quoted": True}).item_ids == ["x\nb,y"]


@pytest.mark.parametrize("megabytes", [0.2, 3, 34])
def test_a_huge_cell_is_read(read, megabytes):
    log = read(f"user,item,note\na,x,1\nb,y,{'y' * int(megabytes * 10**6)}\nc,z,3\n")
    assert set(log.item_ids) == {"x", "y", "z"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_duckdb_reads_a_utf_8_file_by_itself_even_with_a_cell_of_two_lines(read, monkeypatch, pack, line_end):
    monkeypatch.delattr(DelimitedReader, "_read_in_pieces")
    text = 'user,item\na,"x, y"\n\nb,"two\nlines"\n,\nc,Zoë\n\n'.replace("\n", line_end)
    assert set(read(pack(text.encode("utf-8-sig"))).item_ids) == {"x, y", "two\nlines", "Zoë"}


def test_ctrl_c_while_duckdb_opens_a_batch_stops_the_read(read, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fsspec.AbstractFileSystem, "glob", interrupt)
    with pytest.raises(KeyboardInterrupt):
        read("Title\nuser,item\na,x\n")


@pytest.mark.parametrize("characters", [1, 7, 1000])
@pytest.mark.parametrize("item, last_line", [("y", 6), ('"y\n\ny"', 8)])
def test_where_a_batch_ends_changes_no_row(tmp_path, monkeypatch, characters, item, last_line):
    monkeypatch.setattr(DelimitedReader, "_read_by_path", lambda _: False)
    monkeypatch.setattr(decoding, "CHUNK_SIZE", characters)
    monkeypatch.setattr(delimited, "PIECE_SIZE", characters)
    (tmp_path / "t.csv").write_text(f"user,item\na,x\n\ufeffb,x\n\nc,{item}\nd,z\n", "utf-8")
    with read_table(TableOptions(path="t.csv"), tmp_path, "events", ["user", "item"]) as table:
        rows = table.connection.sql("FROM cells").fetchall()
        assert rows == [("a", "x"), ("\ufeffb", "x"), ("c", item.strip('"')), ("d", "z")]
        assert table.place(3).endswith(f"line {last_line}")


@pytest.mark.parametrize("delimiter", [",", "::"])
@pytest.mark.parametrize(
    "written, item",
    [('"x" ', "x"), ('  "x"', "x"), ('"a ""b"" , c"', 'a "b" , c'), ('12"', '12"'), ('"a::b"', "a::b")],
)
def test_an_empty_row_changes_no_cell(read, delimiter, written, item):
    header, row = delimiter.join(["user", "item", "n"]), delimiter.join(["a", written, "1"])
    assert read(f"{header}\n{row}\n").item_ids == read(f"{header}\n \n{row}\n").item_ids == [item]


ODD_CELLS = [
    '"a,b"',
    '"a""b"',
    ' "a"',
    '  "a"',
    '"a" ',
    '"a" "b"',
    '"a":b',
    '12"',
    '"',
    '""',
    "",
    '"a\nb"',
    "#",
]


@pytest.mark.parametrize("delimiter", [",", "\t", "::"])
@pytest.mark.parametrize("odd", ODD_CELLS)
def test_reading_by_path_and_in_pieces_agree(tmp_path, monkeypatch, delimiter, odd):
    def outcome():
        try:
            with read_table(TableOptions(path="t.csv"), tmp_path, "events", ["user", "item"]) as table:
                return [(table.cell(row, 0), table.cell(row, 1)) for row in range(len(table))]
        except InputError as error:
            return str(error)

    for rows in ([(odd, "x"), ("b", "y")], [("a", "x"), ("b", odd)]):
        (tmp_path / "t.csv").write_text("\n".join(map(delimiter.join, [("user", "item"), *rows])))
        with monkeypatch.context() as patch:
            patch.setattr(DelimitedReader, "_read_by_path", lambda _: False)
            in_pieces = outcome()
        assert outcome() == in_pieces


def test_rows_of_many_small_files_know_their_file_and_line(tmp_path):
    texts = ['a,"x\n\ny"\n,\nb,y', "", " \nragged\nc,z\n", "\nd,z\n"]
    for n, text in enumerate(texts):
        (tmp_path / f"day={n}").mkdir()
        (tmp_path / f"day={n}" / "t.csv").write_text(f"user,item\n{text}")
    with read_table(TableOptions(path=".", skip_ragged=True), tmp_path, "events", ["user", "item"]) as table:
        assert table.names == ["user", "item", "day", "filename"]
        assert table.array("c0 || c2 || c3").tolist() == [
            "a0day=0/t.csv",
            "b0day=0/t.csv",
            "c2day=2/t.csv",
            "d3day=3/t.csv",
        ]
        places = [table.place(row).partition("day=")[2] for row in range(4)]
        assert places == ["0/t.csv, line 2", "0/t.csv, line 6", "2/t.csv, line 4", "3/t.csv, line 3"]
        assert table.notes == ["Rows of t.csv left out: 1 with too few or too many cells."]


def test_a_quote_is_not_closed_by_the_next_file(tmp_path):
    (tmp_path / "1.csv").write_text('user,item\na,x\nb,"y\n')
    (tmp_path / "2.csv").write_text('user,item\nc,12"\n')
    with pytest.raises(InputError, match=r"1\.csv, line 3: a quote is not closed"):
        read_table(TableOptions(path=".", quoted=True), tmp_path, "events", ["user", "item"])


@pytest.mark.parametrize("rows", ['b,y,"\nc,"z\nz",3', '"b":y,",2\nc,"z\nz",3\nd,z,3,4', 'b,"y"y,2\nc'])
def test_a_stray_quote_never_passes_for_a_ragged_row(read, rows):
    with pytest.raises(InputError, match=r"line 3: .*quote"):
        read(f"user,item,n\na,x,1\n{rows}\n", options={"skip_ragged": True})


def test_extra_cells_that_are_empty_make_no_ragged_row(read):
    assert set(read("user, item\na, x, \nb,y,,\nc,z\n").item_ids) == {"x", "y", "z"}


def test_mixed_line_ends_above_the_header_cost_no_text(read):
    assert read(b"\r\nuser,item\rab,x\r\n").user_ids == ["ab"]


def test_attribute_values_are_one_however_their_accents_are_coded(read):
    log = read("user,item,city\na,x,K\u00f6ln\nb,y,Ko\u0308ln\n", users={"path": "events.csv"})
    assert whole_log(log).user_attributes["city"].values == ["K\u00f6ln"]


def test_among_words_a_number_may_have_two_spellings(read):
    assert len(read("user,item\n" + "".join(f"a,{item}\n" for item in ["2", "2.0", *"xyz"])).item_ids) == 5
