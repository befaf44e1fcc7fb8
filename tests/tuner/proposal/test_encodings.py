"""`init` asks a detector for the encoding of each table, writes it into the study, and shows words."""

import json
import tomllib

import pytest

from factors.errors import InputError
from tuner import Study
from tuner.proposal.proposing import propose

WESTERN = ["Köln", "München", "Düsseldorf", "Crème", "Hélène", "España"]
CZECH = ["Plzeň", "Dvořák", "Jiří", "Tomáš", "Němec", "Kateřina"]
RUSSIAN = ["Москва", "Казань", "Пермь", "Самара", "Владимир", "Иркутск"]
JAPANESE = ["山田", "東京", "さくら", "大阪", "ひまわり", "ソース"]


def events_of(words):
    return [
        (f"u{user}", f"{words[(user + n) % 6]} {(user + n) % 30}") for user in range(60) for n in range(6)
    ]


def write(path, header, rows, encoding):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), encoding)
    return path


def study_of(proposal, folder):
    return tomllib.loads(proposal.study_text(folder / "study.toml"))


@pytest.mark.parametrize(
    "words, encoding",
    [
        (WESTERN, "cp1252"),
        (CZECH, "cp1250"),
        (RUSSIAN, "cp1251"),
        (JAPANESE, "cp932"),
        (WESTERN, "utf-16"),
        (RUSSIAN, "utf-16-be"),
    ],
)
def test_the_encoding_is_written_and_words_are_shown(tmp_path, words, encoding):
    path = write(tmp_path / "log.csv", "user,item", events_of(words), encoding)
    proposal = propose(path)
    assert path.read_text(study_of(proposal, tmp_path)["events"]["encoding"]) == path.read_text(encoding)
    assert any("log.csv was read as" in line and f'"{words[0]}"' in line for line in proposal.findings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_needs_no_key(tmp_path, encoding):
    proposal = propose(write(tmp_path / "log.csv", "user,item", events_of(WESTERN), encoding))
    assert "encoding" not in study_of(proposal, tmp_path)["events"]


def test_each_table_gets_its_own_encoding(tmp_path, capsys):
    events = events_of(WESTERN)
    (tmp_path / "log.jsonl").write_text(
        "\n".join(json.dumps({"user": user, "item": item}) for user, item in events), "utf-16"
    )
    items = [(item, item.split()[0]) for item in sorted({item for _, item in events})]
    users = [(f"u{n}", RUSSIAN[n % 6]) for n in range(60)]
    tables = {
        "items": write(tmp_path / "items.csv", "item,kind", items, "cp1252"),
        "users": write(tmp_path / "users.csv", "user,city", users, "cp1251"),
    }
    proposal = propose(tmp_path / "log.jsonl", **tables)
    study = study_of(proposal, tmp_path)
    assert [study[name]["encoding"] for name in ("events", "users")] == ["utf-16", "cp1251"]
    for shown in ("Köln", "Москва", "items.csv describes 30 of the 30 items"):
        assert shown in "\n".join(proposal.findings)
    Study.propose(tmp_path / "log.jsonl", progress=True, **tables)
    assert "Москва" in capsys.readouterr().err


def test_candidates_get_an_encoding(tmp_path):
    rows = [(f"q{q}", RUSSIAN[n], int(n == q % 6), (q * n * 7) % 11) for q in range(60) for n in range(6)]
    proposal = propose(write(tmp_path / "c.csv", "query,item,clicked,score", rows, "cp1251"), label="clicked")
    assert study_of(proposal, tmp_path)["candidates"]["encoding"] == "cp1251"
    assert any("c.csv was read as cp1251" in line for line in proposal.findings)


def test_a_late_file_decides_for_a_folder_unless_the_files_differ(tmp_path):
    write(tmp_path / "1.csv", "user,item", events_of("abcdef"), "ascii")
    write(tmp_path / "2.csv", "user,item", events_of(RUSSIAN), "cp1251")
    assert study_of(propose(tmp_path), tmp_path)["events"]["encoding"] == "cp1251"
    write(tmp_path / "3.csv", "user,item", events_of(RUSSIAN), "utf-8")
    with pytest.raises(InputError, match=r"2\.csv, line 2: not utf-8"):
        propose(tmp_path)


def test_a_given_encoding_is_never_overruled(tmp_path):
    with pytest.raises(InputError, match="not utf-8"):
        propose(write(tmp_path / "log.csv", "user,item", events_of(WESTERN), "cp1252"), encoding="utf-8")
