import tomllib

import pandas as pd
import pytest

from factors.errors import InputError
from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from tuner.cli.starting import with_flags
from tuner.proposal.proposing import propose


@pytest.fixture
def log(tmp_path):
    def log(header, row, name="log.csv", items=6):
        rows = [
            row.format(u=user, i=user + n, n=n + 1, epoch=1361099013 + n) + "\n"
            for user in range(30)
            for n in range(items)
        ]
        (tmp_path / name).write_text(header + "".join(rows), "utf-8")
        return tmp_path / name

    return log


def study_for(events, folder, **flags):
    """The proposed study, after checking that its data splits as the findings said."""
    proposal = propose(events, **flags)
    study = tomllib.loads(proposal.study_text(folder / "study.toml"))
    _, summary = split_log(read_log(DataOptions(events=study["events"], split=study["split"]), folder))
    assert set(summary.lines()) <= set(proposal.findings)
    return study


def roles(study):
    return tuple(study["events"].get(role) for role in ("user", "item", "time"))


@pytest.mark.parametrize(
    "header, row, expected",
    [
        ("userId,movieId,rating,timestamp\n", "{u},{i},5,{epoch}", ("userId", "movieId", "timestamp")),
        (
            "Orders, 2024\n\nProduct Name;Product ID;Session ID;Customer;Paid\n",
            "p{i};{i};{n};{u};0{n}.03.2024",
            ("Customer", "Product ID", "Paid"),
        ),
        ("user,item,Time,Date\n", "{u},{i},08:30,2024-03-0{n}", ("user", "item", "Date")),
        (
            "user_id:token\titem_id:token\ttimestamp:float\n",
            "{u}\t{i}\t{epoch}",
            ("user_id:token", "item_id:token", "timestamp:float"),
        ),
        ("store_id,household_id,Wine_ID\n", "{n},{u},{i}", ("household_id", "Wine_ID", None)),
        ("Name,Email,Lineitem name,Lineitem sku\n", "#{u},{u}@x,A {i},S{i}", ("Email", "Lineitem sku", None)),
        ("user,item_id,product_id\n", "{u},{u}-{n},{i}", ("user", "product_id", None)),
        ("", "u{u}\t2024-03-0{n}\tBand {i}\tb{i}", ("column1", "column4", "column2")),
        ("item,user\n", "{i},{u}", ("user", "item", None)),
        ("", "{u}::00{i}::{n}::{epoch}", ("column1", "column2", "column4")),
        ("", "{u}\tENTER_SEARCH\tname{i}\t{epoch}0", ("column1", "column3", "column4")),
    ],
)
def test_columns_are_found(log, tmp_path, header, row, expected):
    study = study_for(log(header, row), tmp_path)
    assert roles(study) == expected
    assert study["split"]["kind"] == ("last" if expected[2] else "random")
    assert ("transitions" in {factor["kind"] for factor in study["factors"].values()}) == bool(expected[2])


@pytest.mark.parametrize(
    "header, row, flags, parts",
    [
        ("a,b\n", "{u},x{i}", {}, ["the user or the item", "  b: x0", "Set --user and --item to"]),
        ("user,movie_id,book_id\n", "{u},{i},{i}", {}, ["Set --item to"]),
        ("user,item,order_date,ship_date\n", "{u},{i},{n},{n}", {}, ["Set --time to"]),
        ("user,item,date\n", "{u},{i},0{n}/02/2024", {}, ["line 2", "Set --time-format"]),
        ("user,item\n", "{u},{i}", {"user": "who"}, ['no column "who"', "Set --user"]),
        ("user,item\n", "{u},{i}", {"encoding": "klingon"}, ["--encoding: unknown encoding"]),
        ("Name,Email\n", "#{u},{u}@x", {}, ["several users share it", "Name: #0, #1, #2"]),
        ("", "B0000000{i:02},A{u},5,{epoch}", {}, ["column2: A0, A1, A2", "Set --user"]),
        ("", "{u},{epoch}", {}, ["Set --item"]),
        ("user,item\n0\n", "{u},{i}", {}, ["line 2", "set --skip-ragged to"]),
        ('user,item\n0,"x\n', "{u},{i}", {}, ["line 2", "set --no-quoted."]),
        ("user item\n", "{u} {i}", {}, ["Set --delimiter"]),
        ("user,item\n", "{u},1", {}, ["nothing to evaluate"]),
    ],
)
def test_what_is_unclear_is_asked_for(log, header, row, flags, parts):
    with pytest.raises(InputError) as error:
        propose(log(header, row), **flags)
    assert " --" not in str(error.value)
    assert all(part in with_flags(str(error.value)) for part in parts), str(error.value)


def test_flags_beat_guesses_and_text_stays_text(log, tmp_path):
    events = log('user,"a ""b"" \\ 🙂\n[x]",item,at\n', "1,{u},{i},0{n}/02/2024", name='it\'s "a" [log].csv')
    (tmp_path / "studies").mkdir()
    study = study_for(
        events, tmp_path / "studies", user='a "b" \\ 🙂\n[x]', time="AT", time_format="%d/%m/%Y"
    )
    assert roles(study) == ('a "b" \\ 🙂\n[x]', "item", "at")
    assert study["events"]["path"] == f"../{events.name}"


@pytest.mark.parametrize("titles", [('"Open', 'Mix 12"'), ('"Odd Bob" Smith', "x")])
def test_stray_quotes_in_a_tab_separated_file_lose_no_row(log, tmp_path, titles):
    events = log("user\titem\ttitle\n0\t7\t{}\n0\t8\ty\n0\t9\t{}\n".format(*titles), "{u}\t{i}\tx")
    study = study_for(events, tmp_path)
    assert len(read_log(DataOptions(events=study["events"]), tmp_path).users) == 183


@pytest.mark.parametrize(
    "user, rows, where",
    [("NA", 30, """"user" <> 'NA'"""), ("0", 30, """"user" <> '0'"""), ("NA", 6, None), ("0", 6, None)],
)
def test_a_placeholder_with_many_rows_is_left_out(log, tmp_path, user, rows, where):
    events = log("user,item\n" + "".join(f"{user},{n}\n" for n in range(rows)), "{u},{i}")
    assert study_for(events, tmp_path)["events"].get("where") == where


def test_several_files_and_frames(log, tmp_path):
    files = [log("", f"{{u}},{n}{{i}},{{epoch}}", name=f"{n}.csv") for n in (1, 2)]
    assert study_for(files, tmp_path)["events"]["path"] == ["1.csv", "2.csv"]
    assert roles(study_for(tmp_path, tmp_path)) == ("column1", "column2", "column3")
    proposal = propose(pd.read_csv(files[0], names=["customer", "sku", "ts"]))
    assert proposal.findings[:2] == ['The user is "customer": 0, 1, 2', 'The item is "sku": 10, 11, 12']
    assert proposal.events.time == "ts"


def test_the_split_suits_the_log(log, tmp_path):
    short = study_for(log("user,item\n", "{u},{i}", items=4), tmp_path, ordered=True)
    assert short["split"] == {
        "predict": "window",
        "kind": "last",
        "n": 1,
        "min_items": 2,
        "exclude_seen": True,
    }
    one_basket_each = study_for(log("user,item,time\n", "{u},{i},{u}"), tmp_path, predict="window")
    assert one_basket_each["split"] == {
        "predict": "window",
        "kind": "random",
        "n": 2,
        "min_items": 5,
        "exclude_seen": True,
    }


@pytest.mark.parametrize(
    "path, expected",
    [
        ("online-retail/online_retail.csv.gz", ("CustomerID", "StockCode", "InvoiceDate")),
        ("amazon-beauty/events.csv.gz", ("user", "item", "position")),
        ("movietweetings/ratings.dat", ("column1", "column2", "column4")),
    ],
)
def test_public_logs(shared_data, tmp_path, path, expected):
    assert roles(tomllib.loads(propose(shared_data / path).study_text(tmp_path / "study.toml"))) == expected
