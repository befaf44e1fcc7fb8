"""The command as users meet it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.processes import wait_until
from tests.studies import FACTORS, ROOT, TUNER, Study, call_command, run_command, stored_trials, write_study


def many(count):
    return "".join(f'[factors.p{n}]\nkind = "popularity"\n' for n in range(count))


# What is wrong with the study file, and what the message must say.
BAD_STUDIES = [
    ({"more": "[splitt]"}, 'shop.toml: unknown key "splitt". Did you mean "split"?'),
    ({"factors": FACTORS + "windw = 3"}, 'factors.next: unknown key "windw". Did you mean "window"?'),
    ({"factors": '[factors.a]\nkind = "user_knn"'}, 'unknown kind "user_knn". Did you mean "user-knn"?'),
    ({"factors": "[factors.a]\nfloor = 0"}, "factors.a: a factor is a table with a kind"),
    ({"factors": ""}, "factors: there are 0. A study takes 1 to 32"),
    ({"factors": many(33)}, "there are 33. A study takes 1 to 32"),
    ({"factors": many(11), "search": 'combinations = "all"'}, "asks for 2,047, and the limit is 1,023"),
    ({"factors": '[factors."a b"]\nkind = "popularity"'}, '"a b" is not a factor name'),
    ({"factors": FACTORS + "floor = -0.1"}, "factors.next.floor: this should be greater than or equal to 0"),
    ({"factors": FACTORS + "floor = nan"}, "factors.next.floor: this should be a finite number"),
    ({"factors": FACTORS + "floor = []"}, "factors.next.floor: the list is empty"),
    ({"factors": FACTORS + "floor = 0,1"}, "numbers take a decimal point: floor = 0,1"),
    ({"factors": FACTORS + 'scale = "maximum"'}, "factors.next.scale: this should be 'max', 'rank'"),
    (
        {"factors": FACTORS + f"window = {list(range(1, 300))}"},
        "299 choices, and the limit is 256. Shorten window",
    ),
    (
        {"factors": 'user = "userid"' + FACTORS},
        'no column "userid". Found user, item, time. Set events.user.',
    ),
    (
        {"factors": '[factors.a]\nkind = "popularity"\nby = "land"'},
        'factors.a: the users have no attribute "land"',
    ),
    ({"more": '[items]\npath = "lost.csv"'}, "lost.csv: no such file"),
    ({"more": '[items]\npath = "C:\\Users\\items.csv"'}, "Write a path with / or in 'single quotes'"),
    ({"more": '["line 999"]\n["line 999"]'}, "not valid TOML: Cannot declare"),
    ({"search": f"seed = {'[' * 2000}{']' * 2000}"}, "nested too deeply"),
    ({"search": f"seed{'.a' * 2000} = 1"}, "nested too deeply"),
    ({"more": "[split]\nmin_items = 500"}, "split.min_items"),
    ({"metric": "map@0"}, '"map@0" is not a metric'),
    ({"trials": 0}, "search.trials: this should be greater than or equal to 1, not 0."),
    (
        {"trials": 10**9, "search": 'sampler = "grid"'},
        "search.trials: this should be less than or equal to 1000000",
    ),
    ({"search": 'combinations = ["pop", "ucf"]'}, "or lists of factors such as"),
    ({"search": 'combinations = [["pop", "ufc"]]'}, 'there is no factor "ufc". Did you mean "ucf"?'),
    ({"more": "[production]\nweights = { pop = -1 }"}, 'The weight of "pop" is -1'),
]

BAD_COMMANDS = [
    ("evaluate --weights pop=-1,next=1", 'The weight of "pop" is -1.0. Weights are finite and not negative.'),
    ("evaluate --weights pop=nan", "finite and not negative"),
    ("evaluate --weights pop=0", "All weights are 0"),
    ("evaluate --weights pop=0,5", "with decimal points"),
    ("evaluate --weights pop=1,pop=2", 'names "pop" twice'),
    ("evaluate --weights popp=1", 'Did you mean "pop"?'),
    ("evaluate --weights ucf=1", "--option ucf.neighbors=3, or in Python options={'ucf': {'neighbors': 3}}."),
    ("evaluate --weights ucf=1 --option ucf.neighbours=3", 'Did you mean "neighbors"?'),
    ("evaluate --weights ucf=1 --option neighbors", "FACTOR.KEY=VALUE"),
    ("evaluate --weights pop=1 --option ucf.neighbours=3", "unknown key"),
    ("evaluate --weights next=1 --option next.window=99999999999999999999", "less than or equal to"),
    ("report --html same --csv same", "Give each its own file"),
    ("evaluate --weights pop=1 --metric auc", '"auc" is not a metric'),
    ("evaluate --weights lost.json", "lost.json: no such file"),
    ("report", "Run `tuner run` first"),
    ("export -o best.txt", "must end in .json or .csv"),
    ("run --workers 0", "Give 1 or more"),
    ("run --storage mysql://host/trials", "storage takes postgresql://"),
    ("run --dir events.csv", "Choose another place"),
]


def assert_refused(result, message, folder):
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["events.csv", "shop.toml"]


@pytest.mark.parametrize(("mistake", "message"), BAD_STUDIES, ids=[message for _, message in BAD_STUDIES])
def test_a_bad_study_gets_one_message_and_stores_nothing(mistake, message, tmp_path, capsys):
    result = call_command(capsys, "run", write_study(tmp_path, users=30, **mistake))
    assert_refused(result, message, tmp_path)


@pytest.mark.parametrize(("command", "message"), BAD_COMMANDS, ids=[command for command, _ in BAD_COMMANDS])
def test_a_bad_command_gets_one_message_and_stores_nothing(command, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = call_command(capsys, *command.split(), write_study(tmp_path, users=30))
    assert_refused(result, message, tmp_path)


def test_a_study_file_as_windows_saves_it_is_the_same_study(tmp_path):
    path = write_study(tmp_path, users=30)
    text = '# Größen für die Bäckerei\nname = "Bäckerei Müller"\n' + path.read_text()
    path.write_text(text, encoding="utf-8")
    clean = Study(path).file
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Study(path).file == clean


def test_attributes_are_found_whatever_the_case_of_their_header(tmp_path):
    scores = []
    for header in ("user,home_country", "User, Home Country "):
        by_country = '[factors.a]\nkind = "popularity"\nby = "home_country"'
        path = write_study(tmp_path, factors=by_country, more='[users]\npath = "users.csv"')
        (tmp_path / "users.csv").write_text(header + "".join(f"\nu{n},c{n % 6}" for n in range(300)))
        scores.append(Study(path).evaluate({"a": 1}))
    assert scores[0] == scores[1]


def test_typed_weights_may_be_longer_than_a_file_name(tmp_path, capsys):
    name = "人" * 100
    path = write_study(tmp_path, users=30, factors=f'[factors."{name}"]\nkind = "popularity"')
    assert "map@20" in call_command(capsys, "evaluate", path, "--weights", f"{name}=1").stdout


def test_a_study_name_stays_text_in_the_terminal_sql_and_file_names(tmp_path, capsys):
    name = "../[bold]x[/]'); DROP TABLE trials; --%s {0} \u001b[2J"
    path = write_study(tmp_path / "study", trials=3)
    path.write_text(f"name = {json.dumps(name)}\n{path.read_text()}")
    shown = call_command(capsys, "run", path, "--workers", 1).stdout
    assert name.replace("\u001b", "\\x1b") in shown and "\u001b" not in shown
    assert all(stored.startswith(name) for stored in stored_trials(path.parent / ".tuner" / "trials.db"))
    assert Study(path).store.folder.resolve().parent == path.parent / ".tuner" / "stores"


def test_results_go_to_standard_output_and_the_rest_to_standard_error(tmp_path):
    path = write_study(tmp_path, trials=5, factors=FACTORS.replace("factors.pop", 'factors."größe"'))
    result = run_command("run", path, "--json", env=os.environ | {"TUNER_DIR": str(tmp_path / "elsewhere")})
    assert json.loads(result.stdout)["trials"] == 25
    assert "300 users" in result.stderr
    assert "25/25" in result.stderr
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    status = run_command("status", path, "--dir", tmp_path / "elsewhere", env=ascii_only)
    assert "shop: 25 trials, finished." in status.stdout


def test_ctrl_c_keeps_finished_batches_and_running_again_continues(tmp_path):
    blend = 'combinations = [["next", "pop", "ucf"]]'  # a pair would soon run out of weight sets
    path = write_study(tmp_path, trials=1_000_000, search=blend)
    study = Study(path)
    with subprocess.Popen(
        [*TUNER, "run", path], stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        try:
            wait_until(lambda: study.status()["trials"] > 100, "the first batch")
        finally:
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    (kept,) = [trials for name, trials in stored_trials(study.dir / "trials.db").items() if "+" in name]
    report = Study(write_study(tmp_path, trials=len(kept) + 50, search=blend)).run(workers=1)
    (result,) = [result for result in report.combinations if len(result.factors) == 3]
    trials = stored_trials(study.dir / "trials.db")[result.optuna_study]
    assert (trials[: len(kept)], len(trials)) == (kept, len(kept) + 50)


def test_help_loads_no_heavy_library():
    script = "import sys, tuner.cli; print({'numpy', 'pydantic', 'sqlalchemy', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_factors_stand_alone():
    sources = "".join(path.read_text() for path in (ROOT / "factors").rglob("*.py"))
    for package in ("tuner", "optuna", "sqlalchemy"):
        assert f"import {package}" not in sources
        assert f"from {package}" not in sources


def test_init_then_run_on_a_raw_shop_export(shared_data, tmp_path, capsys, monkeypatch, short_searches):
    monkeypatch.chdir(tmp_path)
    events = shared_data / "online-retail" / "online_retail.csv.gz"
    assert "CustomerID" in call_command(capsys, "init", events).stdout
    assert "exists already" in call_command(capsys, "init", events).stderr
    report = json.loads(call_command(capsys, "run", "study.toml", "--json").stdout)
    assert report["data"]["rows_left_out"]["no_user"] == 135_080
    assert report["best"]["test"] > 0.01
