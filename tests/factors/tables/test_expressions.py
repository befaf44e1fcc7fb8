import pytest

from factors.errors import InputError
from factors.events.training import whole_log

SHOP = """user,item,time,Quantity,zip,gift,shipped
007,a,01.03.2024,10,01067,true,2024-03-05
7,b,02.01.2024,9,80331,false,2024-01-05
NA,c,15.02.2024,-1,80331,false,
null,d,16.02.2024,,80331,,2024-02-20
"""


@pytest.mark.parametrize(
    "where, items",
    [
        ("Quantity > 9", "a"),
        ("quantity > 0 -- no returns", "ab"),
        ("quantity > 0 -- they don't\nAND zip = '01067'", "a"),
        ('/* 5"\nwide */ gift AND "Quantity" > 0', "a"),
        ("item <> '--' AND gift", "a"),
        ('"Quantity" IS NULL', "d"),
        ("user = '7'", "b"),
        ("user IN ('NA', 'null')", "cd"),
        ("zip LIKE '0%'", "a"),
        ("NOT gift", "bc"),
        ("time >= '2024-02-16'", "ad"),
        ("month(shipped) = 1", "b"),
        ("count(*) OVER (PARTITION BY zip) > 1", "bcd"),
    ],
)
def test_where_sees_numbers_and_dates_while_ids_stay_text(read, where, items):
    log = read(SHOP, options={"where": where})
    assert sorted(log.item_ids) == list(items)
    assert log.rows_left_out["where"] == 4 - len(items)


@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT count(*) FROM read_text('{folder}/other.csv')) > 0",
        "(SELECT count(*) FROM '{folder}/other.csv') > 0",
        "(SELECT count(*) FROM glob('{folder}/*')) > 0",
        "true; COPY cells TO '{folder}/written.csv'",
        "true) FROM cells; COPY cells TO '{folder}/written.csv'; SELECT (true",
        "true; SET enable_external_access = true",
    ],
)
@pytest.mark.parametrize("key", ["events.where", "items.derive.x"])
def test_sql_reaches_no_other_file(read, tmp_path, sql, key):
    sql = sql.format(folder=tmp_path)
    tables = {"options": {"where": sql}} if key == "events.where" else {"items": {"derive": {"x": sql}}}
    with pytest.raises(InputError, match=f"^{key}: can't evaluate"):
        whole_log(read(SHOP, {"other.csv": "a\n1\n"}, **tables))
    assert not (tmp_path / "written.csv").exists()


def test_sql_runs_with_extensions_off_and_settings_locked(read):
    off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    where = " AND ".join(
        [*(f"NOT current_setting('{name}')" for name in off), "current_setting('lock_configuration')"]
    )
    assert len(read(SHOP, options={"where": where}).users) == 4
