"""Several files, or a frame, as one table."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.events.training import whole_log
from factors.tables.options import TableOptions
from factors.tables.table import read_table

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


def cells(folder, path):
    with read_table(TableOptions(path=path), folder, "events", ["user"]) as table:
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
