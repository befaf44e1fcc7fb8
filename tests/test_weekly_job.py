"""The documented weekly script, run for eight simulated weeks."""

import json
import shlex
from pathlib import Path

import tuner
from tests.studies import blocks, call_command, stored_trials
from tests.weeks import week_of_events, write_weeks

SETUP, JOB, LOOKING_BACK = (
    script.replace("study.toml", "shop.toml") for script in blocks("docs/guides/weekly-job.md", "sh")
)


def run_script(capsys, script):
    """Runs its commands in this process, and stops at a failure as `set -e` does."""
    for line in script.splitlines():
        if line.startswith("tuner "):
            if status := call_command(capsys, *shlex.split(line, comments=True)[1:]).returncode:
                return status
        else:
            assert line.startswith(("#!", "set -e"))
    return 0


def contents(*patterns):
    return {
        path: path.read_bytes() for pattern in patterns for path in Path().glob(pattern) if path.is_file()
    }


def test_eight_weeks_with_a_change_of_tastes_and_a_broken_week(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuner.launching.local_workers", lambda *_: tuner.execution.workers.local_threads())
    weeks = [week_of_events(n) for n in range(4)]
    path = write_weeks(tmp_path, weeks)
    assert run_script(capsys, SETUP) == 0
    first = json.loads(Path("weights.json").read_text())
    write_weeks(tmp_path, weeks, more=blocks("docs/guides/weekly-job.md", "toml")[0])
    text, splits, optuna_studies = path.read_text(), [], []

    for week in range(1, 9):
        habits = {"taste": 1, "fashion": 30} if week >= 3 else {}
        weeks.append(week_of_events(3 + week, **habits, item_prefix="sku-i" if week == 6 else "i"))
        write_weeks(tmp_path, weeks).write_text(text)
        before = contents("weights.json", "model/**/*")
        assert run_script(capsys, JOB) == (3 if week == 6 else 0)
        assert (contents("weights.json", "model/**/*") == before) == (week == 6)
        if week == 6:  # Someone repairs the events before the next week's arrive.
            weeks[-1] = week_of_events(3 + week, **habits)
        splits.append(len(list(Path().glob(".tuner/stores/*/split-*"))))
        optuna_studies.append(len(stored_trials(tmp_path / ".tuner/trials.db")))

    checks = tuner.Study(path).history()["checks"]
    answers = [check["advice"] for check in checks]
    assert answers[:2] == ["keep", "keep"] and "retune" in answers[2:5]
    assert answers[5:] == ["broken", "keep", "keep"]
    assert tuner.load("model").weights["hot"] > first["recommended"]["weights"].get("hot", 0)
    assert max(splits) <= 2
    assert max(optuna_studies) <= 2 * 3  # the combinations of the one run, and of the present data
    assert run_script(capsys, LOOKING_BACK) == 0
    assert json.loads(Path("earlier.json").read_text()) == first
    assert Path("latest.json").read_text() == Path("weights.json").read_text()
    assert "it was broken" in call_command(capsys, "export", path, "--check", 6, "-o", "none.json").stderr
