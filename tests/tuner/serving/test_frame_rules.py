import narwhals as nw
import pandas as pd
import pytest

from factors.tables import reading
from factors.tables.options import FileForm
from tuner import InputError
from tuner.serving.frame_rules import rows_meeting


def meeting(cells, sql, **form):
    frame = nw.from_native(pd.DataFrame({"item": ["a", "b", "c"], "x": [*cells, None]}))
    columns = {name: frame[name] for name in frame.columns}
    return rows_meeting(sql, columns.get, ["item"], FileForm(**form)).tolist()


@pytest.mark.parametrize(
    ("cells", "sql"),
    [
        (["10", " -9"], "x > 9 AND x // 3 = 3"),
        (["10.5", "9"], "x > 9"),
        (["TRUE", "false"], "x = true"),
        (["2024-03-01 00:00:01", "2024-03-01"], "x > '2024-03-01'"),
        (["2024-02-29T23:30:00-01:00", "2024-02-29T23:30:00Z"], "month(x) = 3"),
    ],
)
def test_plainly_written_text_means_what_it_would_in_a_table(cells, sql, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(reading, "table_of")  # So it takes the quick way, or fails.
        assert meeting(cells, sql) == [True, False, False]
    monkeypatch.setattr("tuner.serving.frame_rules._PLAINLY_WRITTEN", {})
    assert meeting(cells, sql) == [True, False, False]


def test_other_text_is_read_as_a_table():
    assert meeting(["007", "7"], "x LIKE '00%'") == [True, False, False]
    assert meeting(["1.200", "900"], "x > 1000", decimal=",") == [True, False, False]
    assert meeting(["2024-01-03", "2024-03-01"], "month(x) = 3", time_format="%Y-%d-%m") == [
        True,
        False,
        False,
    ]
    with pytest.raises(InputError, match="2024-02-30"):
        meeting(["2024-02-30", "2024-03-01"], "month(x) = 3")
