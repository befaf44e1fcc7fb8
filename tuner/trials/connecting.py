"""Opens one connection, set up so that a lost server or a frozen writer holds nobody up for long."""

import json
import os
import sqlite3
from pathlib import Path
from typing import Any

from tuner.trials.address import Address

_SECRETS_VARIABLE = "TUNER_STORAGE_SECRETS"  # how local workers inherit a password that came in the URL

# A frozen writer is thrown out, and so lets go of its lock, before those who wait for it give up.
FROZEN_SECONDS = 10
LOCK_SECONDS = 15

_DEFAULTS = {
    "application_name": "dyadic-tuner",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_READING = "SET extra_float_digits = 3; SET default_transaction_read_only = on"
_WRITING = f"""
    SET extra_float_digits = 3;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
    SET lock_timeout = '{LOCK_SECONDS}s'"""


def connect(address: Address, *, read_only: bool) -> Any:
    return _sqlite(address.file, read_only) if address.file else _postgresql(address, read_only)


def worker_environment(address: Address | None) -> dict[str, str]:
    return {_SECRETS_VARIABLE: json.dumps(address.secrets if address else {})}


def _sqlite(file: Path, read_only: bool) -> sqlite3.Connection:
    uri = f"{file.as_uri()}?mode={'ro' if read_only else 'rwc'}"
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, check_same_thread=False)
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _postgresql(address: Address, read_only: bool) -> Any:
    import psycopg

    url = address.url
    settings: dict[str, Any] = _DEFAULTS | url.translate_connect_args(username="user", database="dbname")
    settings |= {key: ",".join(values) for key, values in url.normalized_query.items()}
    settings |= address.secrets or json.loads(os.environ.get(_SECRETS_VARIABLE, "{}"))
    # Client-side binding makes a statement one message, so the idle timeout catches a writer frozen anywhere.
    connection = psycopg.connect(
        psycopg.conninfo.make_conninfo(**settings), cursor_factory=psycopg.ClientCursor
    )
    connection.execute(_READING if read_only else _WRITING)
    connection.commit()
    return connection
