"""Everything that depends on Optuna's private schema. Its public API writes under 100 trials a second."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, inspect, text

from factors.ranges import Range
from tuner.spec.space import Axis, Space
from tuner.spec.weights import WeightSet
from tuner.trials.records import RangeTrial, Trial

TRIAL_KEY, _RANGE_TRIAL_KEY = "tuner:trial", "tuner:range-trial"
_NOTE_PART = 2045  # The dashboard stores a note in parts of this length.
_WEIGHT_DISTRIBUTION = json.dumps(
    {"name": "FloatDistribution", "attributes": {"step": None, "low": 0.0, "high": 1.0, "log": False}}
)

# These are the columns that we fill in each table, with their types in PostgreSQL.
_COLUMNS = {
    "trials": (
        "number int, study_id int, state trialstate, datetime_start timestamp, datetime_complete timestamp"
    ),
    "trial_params": "trial_id int, param_name text, param_value float8, distribution_json text",
    "trial_values": "trial_id int, objective int, value float8, value_type trialvaluetype",
    "trial_system_attributes": "trial_id int, key text, value_json text",
    "trial_user_attributes": "trial_id int, key text, value_json text",
}
_TABLES_BY_TRIAL = (
    "trial_params",
    "trial_values",
    "trial_intermediate_values",
    "trial_system_attributes",
    "trial_user_attributes",
    "trial_heartbeats",
)
_TABLES_BY_STUDY = (
    "trials",
    "study_directions",
    "study_system_attributes",
    "study_user_attributes",
    "studies",
)


class StoredRow(NamedTuple):
    """A finished row, which never changes. If it is gone, it was deleted, even if its ID is in use again."""

    study_id: int
    trial_id: int  # It is 0 for the row of the study itself.
    content: str  # This is the study's name, or the time at which the trial ended.


def create_tables(connection: Connection) -> None:
    """Creates what `RDBStorage` would, but in the caller's transaction and with no second connection."""
    import optuna
    from optuna.storages._rdb import models

    models.BaseModel.metadata.create_all(connection)
    connection.execute(
        text("""
            INSERT INTO version_info (version_info_id, schema_version, library_version)
            VALUES (1, :schema, :library) ON CONFLICT DO NOTHING"""),
        {"schema": models.SCHEMA_VERSION, "library": optuna.__version__},
    )
    if not inspect(connection).has_table("alembic_version"):
        revision = optuna.storages.RDBStorage("sqlite://").get_head_version()
        columns = "version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)"
        connection.execute(text(f"CREATE TABLE alembic_version ({columns})"))
        connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": revision})


def clashing_tables(connection: Connection) -> list[str]:
    """Returns the tables that have the name of one of Optuna's, but other columns."""
    from optuna.storages._rdb import models

    inspector = inspect(connection)
    return [
        name
        for name, table in models.BaseModel.metadata.tables.items()
        if inspector.has_table(name)
        and {column["name"] for column in inspector.get_columns(name)} != set(table.columns.keys())
    ]


def create_study(connection: Connection, name: str, metric: str, attributes: Mapping[str, Any]) -> None:
    """Creates a study unless there is one of that name, which another process may have just made."""
    insert = "INSERT INTO studies (study_name) VALUES (:name) ON CONFLICT DO NOTHING"
    if not connection.execute(text(insert), {"name": name}).rowcount:
        return
    study_id = connection.scalar(
        text("SELECT study_id FROM studies WHERE study_name = :name"), {"name": name}
    )
    direction = "INSERT INTO study_directions (direction, study_id, objective) VALUES ('MAXIMIZE', :id, 0)"
    connection.execute(text(direction), {"id": study_id})
    set_attributes(connection, study_id, {"study:metric_names": [metric], **attributes})


def delete_study(connection: Connection, study_id: int) -> None:
    """Deletes a study and every row that refers to it or to its trials."""
    trials = "SELECT trial_id FROM trials WHERE study_id = :id"
    for table in _TABLES_BY_TRIAL:
        connection.execute(text(f"DELETE FROM {table} WHERE trial_id IN ({trials})"), {"id": study_id})
    for table in _TABLES_BY_STUDY:
        connection.execute(text(f"DELETE FROM {table} WHERE study_id = :id"), {"id": study_id})


def delete_attribute(connection: Connection, study_id: int, key: str) -> None:
    delete = "DELETE FROM study_system_attributes WHERE study_id = :id AND key = :key"
    connection.execute(text(delete), {"id": study_id, "key": key})


def studies_with(connection: Connection, key: str, value: Any) -> list[int]:
    """Returns the IDs of the studies that have this system attribute."""
    query = "SELECT study_id FROM study_system_attributes WHERE key = :key AND value_json = :value"
    return list(connection.scalars(text(query), {"key": key, "value": json.dumps(value)}))


def lock_study(connection: Connection, study_id: int) -> None:
    """Makes a study's writers take turns, as trial numbers have no unique constraint. SQLite always does."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT 1 FROM studies WHERE study_id = :id FOR UPDATE"), {"id": study_id})


def set_attributes(connection: Connection, study_id: int, attributes: Mapping[str, Any]) -> None:
    upsert = """
        INSERT INTO study_system_attributes (study_id, key, value_json) VALUES (:id, :key, :value)
        ON CONFLICT (study_id, key) DO UPDATE SET value_json = excluded.value_json"""
    for key, value in attributes.items():
        connection.execute(text(upsert), {"id": study_id, "key": key, "value": json.dumps(value)})


def attributes(
    connection: Connection, prefix: str, study_id: int | None = None
) -> dict[tuple[int, str], dict[str, Any]]:
    """Returns the system attributes that start with the prefix, by each study's ID and name."""
    query = f"""
        SELECT study_id, study_name, key, value_json
        FROM study_system_attributes JOIN studies USING (study_id)
        WHERE key LIKE :pattern {"" if study_id is None else "AND study_id = :id"}"""
    found: dict[tuple[int, str], dict[str, Any]] = {}
    for found_id, name, key, value in connection.execute(
        text(query), {"pattern": f"{prefix}%", "id": study_id}
    ):
        found.setdefault((found_id, name), {})[key] = json.loads(value)
    return found


def set_note(connection: Connection, study_id: int, note: str) -> None:
    """Sets the note that optuna-dashboard shows. Leftover parts of a longer note are emptied."""
    lock_study(connection, study_id)
    old = next(iter(attributes(connection, "dashboard:note_", study_id).values()), {})
    version = old.pop("dashboard:note_ver", 0)
    parts = {
        f"dashboard:note_str:{n}": note[n * _NOTE_PART : (n + 1) * _NOTE_PART]
        for n in range(max(len(old), math.ceil(len(note) / _NOTE_PART)))
    }
    if parts != old:
        set_attributes(connection, study_id, parts | {"dashboard:note_ver": version + 1})


def insert_trials(connection: Connection, study_id: int, space: Space, trials: Sequence[Trial]) -> None:
    """Adds finished trials after the study's last one. The caller must hold the study's lock."""
    by_id = list(zip(_insert_trial_rows(connection, study_id, trials), trials, strict=True))

    parameters: list[tuple[Any, ...]] = []
    for name, label in space.weight_labels.items():
        parameters += [
            (trial_id, label, trial.weight_set.weights[name], _WEIGHT_DISTRIBUTION)
            for trial_id, trial in by_id
        ]
    for axis in space.axes:
        choices = json.dumps({"name": "CategoricalDistribution", "attributes": {"choices": axis.values}})
        parameters += [
            (trial_id, axis.label, axis.index_in(trial.weight_set), choices) for trial_id, trial in by_id
        ]
    _insert(connection, "trial_params", parameters)
    _insert(connection, "trial_values", [(trial_id, 0, trial.score, "FINITE") for trial_id, trial in by_id])
    records = [
        (
            trial_id,
            TRIAL_KEY,
            json.dumps({"run": trial.run, "index": trial.index} | trial.weight_set.as_json()),
        )
        for trial_id, trial in by_id
    ]
    _insert(connection, "trial_system_attributes", records)


def read_trials(connection: Connection, study_id: int, *, only_best: bool) -> list[Trial]:
    """Returns our trials in order. Any that a user added through Optuna are left out."""
    query = f"""
        WITH ours AS (
            SELECT number, value, value_json
            FROM trials JOIN trial_values USING (trial_id) JOIN trial_system_attributes USING (trial_id)
            WHERE study_id = :id AND key = :key)
        SELECT value, value_json FROM ours
        {"WHERE value = (SELECT max(value) FROM ours)" if only_best else ""} ORDER BY number"""
    rows = connection.execute(text(query), {"id": study_id, "key": TRIAL_KEY})
    records = [(score, json.loads(record)) for score, record in rows]
    return [Trial(r["run"], r["index"], WeightSet(r["weights"], r["options"]), score) for score, r in records]


def read_axes(connection: Connection, study_id: int) -> list[Axis]:
    """Returns the lists that a combination's trials chose from."""
    query = """
        SELECT param_name, distribution_json FROM trial_params WHERE trial_id = (
            SELECT trial_id FROM trials JOIN trial_system_attributes USING (trial_id)
            WHERE study_id = :id AND key = :key ORDER BY trial_id LIMIT 1)"""
    axes = []
    for label, distribution in connection.execute(text(query), {"id": study_id, "key": TRIAL_KEY}):
        if choices := json.loads(distribution)["attributes"].get("choices"):
            factor, _, option = label.partition(".")
            axes.append(Axis(factor, option, tuple(choices)))
    return axes


def insert_range_trial(
    connection: Connection, study_id: int, ranges: Mapping[str, Range], trial: RangeTrial
) -> None:
    """Adds a finished or failed trial after the study's last one. The caller must hold the study's lock."""
    (trial_id,) = _insert_trial_rows(connection, study_id, [trial])
    parameters = []
    for option, searched in ranges.items():
        (low, high), is_whole = searched.bounds, searched.is_whole
        distribution = {
            "name": "IntDistribution" if is_whole else "FloatDistribution",
            "attributes": {"log": searched.log, "step": 1 if is_whole else None, "low": low, "high": high},
        }
        label = f"{option} ({searched.unit})" if searched.unit else option
        parameters.append((trial_id, label, searched.number(trial.values[option]), json.dumps(distribution)))
    _insert(connection, "trial_params", parameters)
    if trial.score is not None:
        _insert(connection, "trial_values", [(trial_id, 0, trial.score, "FINITE")])
    record = {key: value for key, value in vars(trial).items() if key not in ("began", "ended")}
    _insert(connection, "trial_system_attributes", [(trial_id, _RANGE_TRIAL_KEY, json.dumps(record))])
    shown = ["error"] if trial.error else ["alone", "weights"]  # The dashboard lists these with the trial.
    _insert(connection, "trial_user_attributes", [(trial_id, key, json.dumps(record[key])) for key in shown])


def read_range_trials(connection: Connection, study_id: int) -> list[RangeTrial]:
    """Returns them in order, the failed ones included."""
    query = """
        SELECT value_json FROM trials JOIN trial_system_attributes USING (trial_id)
        WHERE study_id = :id AND key = :key ORDER BY number"""
    records = connection.scalars(text(query), {"id": study_id, "key": _RANGE_TRIAL_KEY})
    return [RangeTrial(**json.loads(record)) for record in records]


def sentinel_rows(connection: Connection, among: Collection[StoredRow] | None = None) -> set[StoredRow]:
    """Returns every study with its latest finished trial or, given `among`, with those trials that remain."""
    latest = """
        SELECT (SELECT trial_id FROM trials WHERE study_id = studies.study_id AND state = 'COMPLETE'
                ORDER BY trial_id DESC LIMIT 1) FROM studies"""
    wanted = latest if among is None else ", ".join(["0", *(f"{row.trial_id:d}" for row in among)])
    query = f"""
        SELECT study_id, 0, study_name FROM studies UNION ALL
        SELECT study_id, trial_id, CAST(datetime_complete AS text) FROM trials WHERE trial_id IN ({wanted})"""
    return {StoredRow(*row) for row in connection.execute(text(query))}


def _insert_trial_rows(
    connection: Connection, study_id: int, trials: Sequence[Trial | RangeTrial]
) -> list[int]:
    """Adds a row to the table of trials for each, and returns their IDs."""
    where = {"id": study_id}
    first = connection.scalar(text("SELECT count(*) FROM trials WHERE study_id = :id"), where)
    rows = [
        (
            number,
            study_id,
            "FAIL" if trial.score is None else "COMPLETE",
            _utc(trial.began),
            _utc(trial.ended),
        )
        for number, trial in enumerate(trials, first)
    ]
    _insert(connection, "trials", rows)
    query = "SELECT trial_id FROM trials WHERE study_id = :id AND number >= :first ORDER BY number"
    return list(connection.scalars(text(query), where | {"first": first}))


def _insert(connection: Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    names = [column.split()[0] for column in _COLUMNS[table].split(", ")]
    head = f"INSERT INTO {table} ({', '.join(names)})"
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"{head} VALUES ({', '.join('?' * len(names))})", list(rows))
        return
    # This is one statement because, after psycopg's executemany, the server never times out a frozen writer.
    kinds = [column.split()[1] for column in _COLUMNS[table].split(", ")]
    fields = ", ".join(f"(entry->>{n})::{kind}" for n, kind in enumerate(kinds))
    connection.exec_driver_sql(
        f"{head} SELECT {fields} FROM jsonb_array_elements(%s) entry", (json.dumps(rows),)
    )


def _utc(moment: datetime | None) -> str | None:
    """Formats a time in UTC without its zone, as Optuna stores it."""
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds") if moment else None
