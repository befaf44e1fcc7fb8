"""SQL that feeds a factor or `exclude_seen` sees only its own row."""

import re

import pytest

from factors.errors import InputError
from tuner import Study

BEYOND_THE_ROW = {
    "count(*) OVER (PARTITION BY user, item)": "a window function",
    "row_number() /* 'quoted' */ over ()": "a window function",
    "list_sum([lead(n, 1, 0) OVER (ORDER BY n)])": "a window function",
    "max(n)": "an aggregate",
    "geomean(n)": "an aggregate",  # a macro
    "(SELECT count(*) FROM cells WHERE c1 = item)": "a subquery",
    "(item IN (FROM cells SELECT c1 LIMIT 3))::INTEGER": "a subquery",
    "(EXISTS (FROM query_table('cells')))::INTEGER": "a subquery",
    "length(format_type(n, 1))": "a subquery",  # a macro
    "(n = ANY(SELECT c2::INTEGER FROM cells))::INTEGER": "a subquery",
    "(n > ALL((SELECT list(c2::INTEGER) FROM cells)))::INTEGER": "a subquery",
    "(n = ANY([max(n) OVER ()]))::INTEGER": "a window function",
    "unnest([n])": "unnest()",
    "length(stats(n)::TEXT)": "stats()",
    "list_transform([n], lambda x: random())[1]": "random()",
    "#1": "the row's position",
    '"row of the table"': "the row's position",
    "greatest(*COLUMNS(*))": "the row's position",
    'list_transform([n], lambda x: x + "row of the table")[1]': "the row's position",
}
WITHIN_THE_ROW = [
    "1",
    "isnan('NaN'::FLOAT)::INTEGER + least(n / 2, 'inf'::DOUBLE)",
    "ln(1 + n) -- count(*) OVER (PARTITION BY user)",
    "length('(SELECT max(n) FROM cells)') + \"over\"",
    "list_sum(list_transform([n, 2], lambda x: x * n))",
    "list_reduce([n, 2], lambda a, b: a + b) + len([x FOR x IN [1, 2] IF x > n])",
    "(item IN ('i1', 'i2', 'i3', 'i4', 'i5', 'i6', 'i7') OR n BETWEEN 1 AND 2)::INTEGER",
    "(n = ANY([1, 2]) OR item <> all (['i1']) OR item = SOME(split(user, 'u')) OR n IN [3])::INTEGER",
    "CASE WHEN n < 0 THEN error('negative') ELSE coalesce(nullif(n, 3), 1) END",
    "hour(day) + length(strftime(day, '%A')) + date_diff('day', DATE '2020-01-01', day + INTERVAL 1 DAY)",
    "month(day::TIMESTAMPTZ AT TIME ZONE 'Europe/Paris') + year(date_trunc('month', day))",
    "(regexp_matches(item, '^i[0-9]') OR item ILIKE 'I%' OR item COLLATE NOCASE = 'I1')::INTEGER",
    "try_cast(regexp_extract(item, '[0-9]+') AS DOUBLE) + len(string_split(item, 'i')[1:2])",
    "coalesce(MAP {'i1': 5}[item], {'a': n}.a)",
    "('{\"a\": 2}'::JSON ->> 'a')::DOUBLE + round(n / 3, 1) + hash(item) % 2",
]


@pytest.fixture
def evaluate(tmp_path):
    rows = [f"u{u},i{(u + n) % 12},{n},2,2024-01-0{n}\n" for u in range(30) for n in range(1, 8)]
    (tmp_path / "events.csv").write_text("user,item,n,over,day\n" + "".join(rows))

    def evaluate(factor=None, events=None, **tables):
        study = {"events": {"path": tmp_path / "events.csv", **(events or {})}, **tables}
        study["factors"] = {"a": {"kind": "popularity", **(factor or {})}}
        return Study(study, dir=tmp_path).evaluate({"a": 1})

    return evaluate


@pytest.mark.parametrize(("sql", "used"), BEYOND_THE_ROW.items())
def test_a_weight_sees_no_other_row(evaluate, sql, used):
    with pytest.raises(InputError, match=f"event_weight: .* uses {re.escape(used)}, .* in a column"):
        evaluate({"event_weight": sql})


def test_rowid_is_no_column(evaluate):
    with pytest.raises(InputError, match="can't evaluate"):
        evaluate({"event_weight": "rowid"})


@pytest.mark.parametrize("sql", WITHIN_THE_ROW)
def test_any_function_of_the_row_is_a_weight(evaluate, sql):
    assert evaluate({"event_weight": sql}).users == 15


@pytest.mark.parametrize("key", ["where", "exclude_seen", "derive"])
def test_the_rule_holds_wherever_sql_feeds_a_factor(evaluate, key):
    sql = "count(*) OVER (PARTITION BY item) > 0"
    keys = {
        "where": {"factor": {"where": sql}, "events": {"where": sql}},
        "exclude_seen": {"split": {"exclude_seen": sql, "targets": sql}},
        "derive": {"items": {"derive": {"common": sql}}},
    }
    with pytest.raises(InputError, match=rf"(?<!events\.){key}\S*: .* uses a window function"):
        evaluate(**keys[key])


def test_sql_that_defines_the_log_or_the_targets_may_see_other_rows(evaluate):
    last = "n = max(n) OVER (PARTITION BY user)"
    split = {"targets": last, "gain": "count(*) OVER (PARTITION BY item)", "n": 1}
    assert evaluate(events={"where": "count(*) OVER (PARTITION BY user) >= 5"}, split=split).users == 15


@pytest.mark.parametrize(
    ("query", "leaks"),
    [
        ("SELECT *, count(*) OVER (PARTITION BY item) AS w FROM rows", True),
        (
            "SELECT user, item, day AS time, sum(n) OVER (PARTITION BY user) AS w FROM rows",
            True,
        ),
        ("SELECT user, item[:2] AS item, min(day) AS day, sum(n) AS w FROM rows GROUP BY ALL", True),
        ("SELECT user, item[:2] AS item, max(day) AS day, sum(n) AS w FROM rows GROUP BY ALL", False),
        ("SELECT *, sum(n / 7) OVER (PARTITION BY item ORDER BY day) AS w FROM rows", False),
        ("SELECT *, count(*) OVER (PARTITION BY user, day) AS w, max(n) OVER () AS unused FROM rows", False),
    ],
)
def test_a_query_may_not_feed_a_factor_from_later_rows(evaluate, query, leaks):
    events = {"query": query, "time": "time" if "AS time" in query else "day"}
    arguments = {"factor": {"event_weight": "ln(1 + w)"}, "events": events, "split": {"n": 1, "min_items": 2}}
    if leaks:
        with pytest.raises(InputError, match=r'works out "w" from later rows.*factors\.a\.event_weight'):
            evaluate(**arguments)
    else:
        assert evaluate(**arguments).users
