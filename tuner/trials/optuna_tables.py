"""All that leans on Optuna's private schema. Its own API manages under 100 trials a second."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from tuner.spec.space import Space
from tuner.spec.weights import WeightSet
from tuner.trials.records import Trial

TRIAL_KEY = "tuner:trial"
_NOTE_PART = 2045  # the dashboard stores a note in parts of this length
_WEIGHT = json.dumps(
    {"name": "FloatDistribution", "attributes": {"step": None, "low": 0.0, "high": 1.0, "log": False}}
)

# Each table's columns, with their types in PostgreSQL.
_COLUMNS = {
    "trials": (
        "number int, study_id int, state trialstate, datetime_start timestamp, datetime_complete timestamp"
    ),
    "trial_params": "trial_id int, param_name text, param_value float8, distribution_json text",
    "trial_values": "trial_id int, objective int, value float8, value_type trialvaluetype",
    "trial_system_attributes": "trial_id int, key text, value_json text",
}


class Landmark(NamedTuple):
    """A row that never changes. If it is gone, something was deleted, even where its ID is in use again."""

    study_id: int
    trial_id: int  # 0 for the study itself
    sign: str  # the study's name, or when the trial ended


def create_study(connection: Connection, name: str, metric: str, attributes: Mapping[str, Any]) -> None:
    """Unless there is one of that name, which another process may have just made."""
    insert = "INSERT INTO studies (study_name) VALUES (:name) ON CONFLICT DO NOTHING"
    if not connection.execute(text(insert), {"name": name}).rowcount:
        return
    study_id = connection.scalar(
        text("SELECT study_id FROM studies WHERE study_name = :name"), {"name": name}
    )
    direction = "INSERT INTO study_directions (direction, study_id, objective) VALUES ('MAXIMIZE', :id, 0)"
    connection.execute(text(direction), {"id": study_id})
    set_attributes(connection, study_id, {"study:metric_names": [metric], **attributes})


def studies_with(connection: Connection, key: str, value: Any) -> list[int]:
    """The IDs of the studies that have this system attribute."""
    query = "SELECT study_id FROM study_system_attributes WHERE key = :key AND value_json = :value"
    return list(connection.scalars(text(query), {"key": key, "value": json.dumps(value)}))


def lock_study(connection: Connection, study_id: int) -> None:
    """Trial numbers have no unique constraint, so writers take turns. In SQLite they always do."""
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
    """System attributes that start with the prefix, by each study's ID and name."""
    query = f"""
        SELECT study_id, study_name, key, value_json
        FROM study_system_attributes JOIN studies USING (study_id)
        WHERE key LIKE :pattern {"" if study_id is None else "AND study_id = :id"}"""
    found: dict[tuple[int, str], dict[str, Any]] = {}
    for number, name, key, value in connection.execute(
        text(query), {"pattern": f"{prefix}%", "id": study_id}
    ):
        found.setdefault((number, name), {})[key] = json.loads(value)
    return found


def set_note(connection: Connection, study_id: int, note: str) -> None:
    lock_study(connection, study_id)
    old = next(iter(attributes(connection, "dashboard:note_", study_id).values()), {})
    version = old.pop("dashboard:note_ver", 0)
    parts = {
        f"dashboard:note_str:{n}": note[n * _NOTE_PART : (n + 1) * _NOTE_PART]
        for n in range(max(len(old), -(-len(note) // _NOTE_PART)))
    }
    if parts != old:
        set_attributes(connection, study_id, parts | {"dashboard:note_ver": version + 1})


def insert_trials(connection: Connection, study_id: int, space: Space, trials: Sequence[Trial]) -> None:
    """The caller holds the study's lock."""
    where = {"id": study_id}
    first = connection.scalar(text("SELECT count(*) FROM trials WHERE study_id = :id"), where)
    rows = [(first + n, study_id, "COMPLETE", _utc(t.began), _utc(t.ended)) for n, t in enumerate(trials)]
    _insert(connection, "trials", rows)
    query = "SELECT trial_id FROM trials WHERE study_id = :id AND number >= :first ORDER BY number"
    numbered = list(zip(connection.scalars(text(query), where | {"first": first}), trials, strict=True))

    parameters: list[tuple[Any, ...]] = []
    for name, label in space.weight_labels.items():
        parameters += [(number, label, trial.weight_set.weights[name], _WEIGHT) for number, trial in numbered]
    for axis in space.axes:
        choices = json.dumps({"name": "CategoricalDistribution", "attributes": {"choices": axis.values}})
        parameters += [
            (number, axis.label, axis.index_in(trial.weight_set), choices) for number, trial in numbered
        ]
    _insert(connection, "trial_params", parameters)
    _insert(connection, "trial_values", [(number, 0, trial.score, "FINITE") for number, trial in numbered])
    records = [
        (number, TRIAL_KEY, json.dumps({"run": trial.run, "index": trial.index} | trial.weight_set.as_json()))
        for number, trial in numbered
    ]
    _insert(connection, "trial_system_attributes", records)


def read_trials(connection: Connection, study_id: int, *, only_best: bool) -> list[Trial]:
    """Our trials, in order. Any that a user added through Optuna are left out."""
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


def landmarks(connection: Connection, among: Collection[Landmark] | None = None) -> set[Landmark]:
    """Every study, and the latest finished trial of each, or else the trials in `among` that still exist."""
    latest = """
        SELECT (SELECT trial_id FROM trials WHERE study_id = studies.study_id AND state = 'COMPLETE'
                ORDER BY trial_id DESC LIMIT 1) FROM studies"""
    wanted = latest if among is None else ", ".join(["0", *(f"{mark.trial_id:d}" for mark in among)])
    query = f"""
        SELECT study_id, 0, study_name FROM studies UNION ALL
        SELECT study_id, trial_id, CAST(datetime_complete AS text) FROM trials WHERE trial_id IN ({wanted})"""
    return {Landmark(*row) for row in connection.execute(text(query))}


def _insert(connection: Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    names = [column.split()[0] for column in _COLUMNS[table].split(", ")]
    head = f"INSERT INTO {table} ({', '.join(names)})"
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"{head} VALUES ({', '.join('?' * len(names))})", list(rows))
        return
    # One statement: after psycopg's executemany, the server doesn't time out a frozen writer.
    kinds = [column.split()[1] for column in _COLUMNS[table].split(", ")]
    fields = ", ".join(f"(entry->>{n})::{kind}" for n, kind in enumerate(kinds))
    connection.exec_driver_sql(
        f"{head} SELECT {fields} FROM jsonb_array_elements(%s) entry", (json.dumps(rows),)
    )


def _utc(moment: datetime | None) -> str | None:
    """Optuna stores naive UTC."""
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds") if moment else None
