"""Connections and transactions that outlast a short outage, and the messages for a longer one.

Nothing here outlives a transaction on the server: no session setting, lock or prepared statement. A pooler
such as PgBouncer hands the same server connection to other applications between two transactions.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, NullPool, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from factors.errors import InputError, TunerError, missing_extra
from tuner.execution.workers import raise_if_stopped
from tuner.trials.address import Address

T = TypeVar("T")

RETRY_SECONDS = 25
FIRST_CONTACT_SECONDS = 3  # A database that never answered is more likely mistyped than restarting.
# The server disconnects a frozen writer, which frees its lock, before those who wait for the lock give up.
FROZEN_SECONDS = 10
LOCK_SECONDS = 15

_SECRETS_VARIABLE = "TUNER_STORAGE_SECRETS"  # Local workers inherit a URL's password through it.
_CONNECTION_DEFAULTS = {
    "application_name": "dyadic-tuner",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_TRANSACTION_SETTINGS = f"""
    SET LOCAL extra_float_digits = 3;
    SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
    SET LOCAL lock_timeout = '{LOCK_SECONDS}s'"""
_WRONG_ADDRESS_PHRASES = (
    "authentication failed",
    "no password supplied",
    "no pg_hba.conf entry",
    "does not exist",
    "no such database",
    "invalid",
)


class Database:
    def __init__(self, address: Address, *, read_only: bool = False) -> None:
        self.address, self.read_only = address, read_only
        self.engine = _engine(address, read_only, json.dumps(address.secrets))
        self._has_answered = False

    def __reduce__(self) -> tuple[Any, ...]:
        reopen = partial(Database, read_only=self.read_only)
        return reopen, (self.address,), {"_has_answered": self._has_answered}

    def for_reading(self) -> "Database":
        """Returns the same database, through connections that cannot change or create it."""
        return Database(self.address, read_only=True)

    def transact(self, work: Callable[[Connection], T], *, writes: bool = False) -> T:
        """Runs `work` in one transaction. It is retried through an outage, so it must be safe to repeat."""
        first_failure = None  # The wait is counted from here, so a worker that was frozen gets all of it.
        while True:
            try:
                with self.engine.begin() as connection:
                    self._has_answered = True
                    if self.address.file:
                        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                    else:
                        connection.exec_driver_sql(_TRANSACTION_SETTINGS)
                    return work(connection)
            except DBAPIError as error:
                failure, is_transient = self._explain(error), self._is_transient(error)
            first_failure = first_failure or time.monotonic()
            limit = RETRY_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS
            if not is_transient or time.monotonic() - first_failure > limit:
                raise failure  # Raising it in the handler would chain an error that may hold the password.
            raise_if_stopped()
            time.sleep(0.5)

    def shrink(self) -> None:
        """Gives the room of deleted rows back to the disk. PostgreSQL reuses it by itself."""

        def vacuum(connection: Connection) -> None:
            connection.exec_driver_sql("COMMIT")  # SQLite can't vacuum inside a transaction.
            if connection.exec_driver_sql("PRAGMA freelist_count").scalar():
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

        if self.address.file and self.address.file.exists():
            self.transact(vacuum)

    def _is_transient(self, error: DBAPIError) -> bool:
        if self.address.file:
            return "database is locked" in str(error.orig)
        lost = error.connection_invalidated or isinstance(error, OperationalError)
        return lost and not _wrong_address_cause(error)

    def _explain(self, error: DBAPIError) -> TunerError:
        if cause := _wrong_address_cause(error):
            return InputError(
                f"Can't use the database {self.address}: {cause}. Check the address. On every machine, "
                "the password comes from PGPASSWORD or ~/.pgpass."
            )
        cause = str(error.orig).strip().partition("\n")[0]
        return TunerError(
            f"The database {self.address} failed: {cause}. Stored trials are kept: fix that and run again."
        )


def worker_environment(address: Address | None) -> dict[str, str]:
    """Returns the environment variables with which a local worker can connect."""
    return {_SECRETS_VARIABLE: json.dumps(address.secrets if address else {})}


def engine_options(address: Address, read_only: bool) -> tuple[str, dict[str, Any]]:
    """Returns a URL and options for SQLAlchemy. The URL names only the dialect, so no log gets a secret."""
    # An idle reader of a deleted SQLite file would keep its -shm file in use, which breaks the new database.
    unpooled = address.file and read_only
    pool = {"poolclass": NullPool} if unpooled else {"poolclass": QueuePool, "max_overflow": -1}
    return f"{address.url.drivername}://", {
        "creator": lambda: _connect(address, read_only),
        **pool,
        "pool_recycle": 0 if address.file else -1,  # A pooled SQLite connection would outlive a deleted file.
        "hide_parameters": True,
    }


@cache
def _engine(address: Address, read_only: bool, _secrets: str) -> Engine:
    """Shares one pool in each process. `_secrets` is in the cache's key, as addresses compare without it."""
    url, options = engine_options(address, read_only)
    try:
        return create_engine(url, **options)
    except ImportError:
        raise missing_extra("PostgreSQL", "cluster", '"psycopg[binary]"') from None


def _connect(address: Address, read_only: bool) -> Any:
    return _connect_sqlite(address.file, read_only) if address.file else _connect_postgres(address, read_only)


def _connect_sqlite(file: Path, read_only: bool) -> sqlite3.Connection:
    uri = f"{file.as_uri()}?mode={'ro' if read_only else 'rwc'}"
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, check_same_thread=False)
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _connect_postgres(address: Address, read_only: bool) -> Any:
    import psycopg

    url = address.url
    settings: dict[str, Any] = dict(_CONNECTION_DEFAULTS)
    settings |= url.translate_connect_args(username="user", database="dbname")
    settings |= {key: ",".join(values) for key, values in url.normalized_query.items()}
    settings |= address.secrets or json.loads(os.environ.get(_SECRETS_VARIABLE, "{}"))
    if "," in settings.get("host", "") and not read_only:
        settings.setdefault("target_session_attrs", "read-write")  # The first host may be a standby.
    # Client-side binding makes a statement one message, so the idle timeout catches a writer frozen anywhere.
    connection = psycopg.connect(
        psycopg.conninfo.make_conninfo(**settings),
        cursor_factory=psycopg.ClientCursor,
        prepare_threshold=None,
    )
    # psycopg sends these two with each BEGIN, so they hold for Optuna's transactions too.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    if read_only:
        connection.read_only = True
    return connection


def _wrong_address_cause(error: DBAPIError) -> str | None:
    """Returns the line of a connection error that blames the address. Each listed host has its own line."""
    if error.statement is None:
        for line in str(error.orig).splitlines():
            if any(phrase in line for phrase in _WRONG_ADDRESS_PHRASES):
                return line.strip(" -")
    return None
