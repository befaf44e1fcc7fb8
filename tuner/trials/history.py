"""Keeps the results of a study's finished runs and checks, whatever data they had.

They have a table of their own beside Optuna's. It is created when it is first needed, and versions that don't
know it ignore it, so it is no change of the database's format.
"""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, inspect, text

from tuner.trials.database import Database
from tuner.trials.schema import create_schema, has_schema, lock_schema

Kind = Literal["run", "check"]

_CREATE_TABLE = """
    CREATE TABLE tuner_history (
        owner TEXT NOT NULL, kind TEXT NOT NULL, number INTEGER NOT NULL, finished_at TEXT NOT NULL,
        identity TEXT NOT NULL, summary TEXT NOT NULL, details TEXT NOT NULL,
        PRIMARY KEY (owner, kind, number))"""
_OWN_ROWS = "FROM tuner_history WHERE owner = :owner AND kind = :kind"


@dataclass(frozen=True)
class History:
    """One study's entries. Each has a short summary for lists, and details that are read on request."""

    database: Database
    owner: str  # This fingerprint tells the study from others in the database.

    def add(self, kind: Kind, identity: str, summary: dict[str, Any], details: dict[str, Any]) -> int:
        """Returns the entry's number, from 1. Nothing is added if the latest has the same `identity`."""
        row = {"owner": self.owner, "kind": kind, "identity": identity}
        row |= {"summary": json.dumps(summary), "details": json.dumps(details)}

        def write(connection: Connection) -> int:
            lock_schema(connection)
            if not _has_table(connection):
                connection.execute(text(_CREATE_TABLE))
            query = f"SELECT number, identity {_OWN_ROWS} ORDER BY number DESC LIMIT 1"
            latest, latest_identity = connection.execute(text(query), row).first() or (0, None)
            if latest_identity == identity:
                return int(latest)
            insert = """
                INSERT INTO tuner_history
                VALUES (:owner, :kind, :number, :now, :identity, :summary, :details)"""
            now = datetime.now(UTC).isoformat(timespec="microseconds")
            connection.execute(text(insert), row | {"number": latest + 1, "now": now})
            return int(latest) + 1

        create_schema(self.database)
        return self.database.transact(write, writes=True)

    def summaries(self, kind: Kind) -> list[dict[str, Any]]:
        """Returns them oldest first, each with `finished_at`, and its number under the name of its kind."""
        rows = self._select(f"SELECT number, finished_at, summary {_OWN_ROWS} ORDER BY number", kind=kind)
        return [{kind: number, "finished_at": at, **json.loads(summary)} for number, at, summary in rows]

    def details(self, kind: Kind, number: int) -> dict[str, Any]:
        """The entry must exist."""
        rows = self._select(f"SELECT details {_OWN_ROWS} AND number = :number", kind=kind, number=number)
        return dict(json.loads(rows[0][0]))

    def _select(self, query: str, **parameters: object) -> list[Any]:
        def read(connection: Connection) -> list[Any]:
            if not _has_table(connection):
                return []
            return list(connection.execute(text(query), {"owner": self.owner, **parameters}))

        return self.database.transact(read) if has_schema(self.database) else []


def _has_table(connection: Connection) -> bool:
    return inspect(connection).has_table("tuner_history")
