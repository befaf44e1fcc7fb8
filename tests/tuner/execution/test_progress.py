from tests.processes import wait_until
from tuner.execution import progress


def test_a_log_gets_lines_while_a_step_runs(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PAUSES", (0.01, 0.01))
    lines = []

    def repeated():
        lines.extend(capsys.readouterr().err.splitlines())
        return sum(line.startswith("Building: 3/20 after 0:00:") for line in lines) > 1

    with progress.Progress(shown=True).bar("Building") as show:
        show(3, 20)
        wait_until(repeated, "two lines of progress")
        show(20, 20)
    assert capsys.readouterr().err.splitlines()[-1].startswith("Building: 20/20")
