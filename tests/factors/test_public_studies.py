"""The study files for public data, and the conversions of their downloads."""

import subprocess
import sys

import pytest

from tests.factors.study_files import STUDIES, checked_split


@pytest.mark.parametrize("name", sorted({path.stem for path in STUDIES.glob("*.toml")} - {"nameling"}))
def test_a_study_reads_its_public_data(name, shared_data):
    folds = checked_split(STUDIES / f"{name}.toml", shared_data / name)
    assert min(len(folds.tune[0].requests.rows), len(folds.test[0].requests.rows)) > 400


SEQUENCES = "1 1 2 3 4 5\n2 5 4 3 2 1\n"
TAGS = '{"1": [7, 8], "2": [8], "3": [9], "4": [9], "5": [7]}'
INVOICES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
1,1,TIN CUP,6,9/13/2011 8:26,2.55,1,Iceland
2,2,"CUP, RED",1,9/30/2011 10:00,1.25,2,Malta
3,2,"CUP, RED",2,11/1/2011 8:41,1.25,1,Iceland
4,1,TIN CUP,2,11/1/2011 9:41,2.55,2,Malta
"""
VISITS = "visitorid\titemid\tevent\n{}\n"
DOWNLOADS = {
    "amazon-beauty": ({"Beauty.txt": SEQUENCES, "Beauty_item2attributes.json": TAGS}, {"1": "5", "2": "1"}),
    "amazon-home": ({"Home.txt": SEQUENCES}, {"1": "45", "2": "12"}),
    "amazon-sports": (
        {"Sports_and_Outdoors.txt": SEQUENCES, "Sports_and_Outdoors_item2attributes.json": TAGS},
        {"1": "45", "2": "12"},
    ),
    "citeulike-a": (
        {"cf-train-10-users.dat": "2 0 1\n1 1\n1 3\n", "cf-test-10-users.dat": "1 3\n0\n2 0 1\n"},
        {"0": "3", "2": "01"},
    ),
    "online-retail": ({"data.csv": INVOICES}, {"1": "2", "2": "1"}),
    "retailrocket": (
        {
            "view_ecommerce.dat": VISITS.format("1\t7\t1\n2\t7\t1"),
            "add_to_cart_ecommerce.dat": VISITS.format("2\t8\t1"),
            "purchase_ecommerce.dat": VISITS.format("1\t7\t1\n2\t8\t1"),
        },
        {"1": "7", "2": "8"},
    ),
    "tafeng": (
        {
            "tafeng_history.json": '{"1": [[-1], [7], [7, 8], [-1]], "2": [[-1], [9], [-1]]}',
            "tafeng_future.json": '{"1": [[-1], [7, 9], [-1]], "2": [[-1], [8], [-1]]}',
        },
        {"1": "79", "2": "8"},
    ),
}


def convert(name, folder):
    command = [sys.executable, STUDIES / "convert.py", name, folder, folder / "data"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_study_reads_its_converted_download(name, tmp_path):
    files, held_out = DOWNLOADS[name]
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    assert convert(name, tmp_path).returncode == 0
    window = {"window": "1h"} if name == "online-retail" else {}
    folds = checked_split(STUDIES / f"{name}.toml", tmp_path / "data", tune_users=1, test_users=1, **window)
    assert held_out == {
        group.train.user_ids[group.requests.rows[0]]: "".join(
            sorted(group.train.item_ids[i] for i in group.answers.items)
        )
        for group in folds.all
    }


def test_a_missing_download_is_named(tmp_path):
    result = convert("amazon-home", tmp_path)
    assert result.returncode == 2
    assert "Home.txt: No such file" in result.stderr
