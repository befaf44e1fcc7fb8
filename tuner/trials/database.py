"""Connections, locks and retries, for SQLite and PostgreSQL."""

import json
import os
import sqlite3
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from factors.errors import InputError, TunerError
from tuner.trials.address import Address

T = TypeVar("T")

RETRY_SECONDS = 25
SECRETS_VARIABLE = "TUNER_STORAGE_SECRETS"  # how local workers inherit a password that came in the URL

# A frozen writer is thrown out, and so lets go of its lock, before those who wait for it give up.
_SESSION = "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'"
_NETWORK = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
_BAD_ADDRESS = (
    "authentication failed",
    "no password supplied",
    "does not exist",
    "invalid connection option",
)


class Database:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.engine = _engine(address, json.dumps(address.secrets))

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.address,)

    def transact(self, work: Callable[[Connection], T], *, writes: bool = False) -> T:
        """Runs `work` in one transaction, again and again through an outage, so it must be repeatable."""
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                with self.engine.begin() as connection:
                    if self.address.file:
                        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                    return work(connection)
            except DBAPIError as error:
                passing = error.connection_invalidated or isinstance(error, OperationalError)
                if self.address.file or not passing or _is_misaddressed(error) or time.monotonic() > deadline:
                    raise self.explain(error) from None
            time.sleep(0.5)

    def explain(self, error: DBAPIError) -> TunerError:
        cause = str(error.orig).strip().partition("\n")[0]
        if _is_misaddressed(error):
            return InputError(
                f"Can't use the database {self.address}: {cause}. Check the address. On every machine, "
                "the password comes from PGPASSWORD or ~/.pgpass."
            )
        return TunerError(
            f"The database {self.address} failed: {cause}. Stored trials are kept: mend that and run again."
        )


def engine_options(address: Address) -> tuple[str, dict[str, Any]]:
    """For SQLAlchemy and Optuna. The URL names only the dialect, so nothing can log a secret."""
    options = {"creator": lambda: _connect(address), "poolclass": QueuePool, "hide_parameters": True}
    return f"{address.url.drivername}://", options


@cache
def _engine(address: Address, _secrets: str) -> Engine:
    url, options = engine_options(address)
    try:
        # A pooled SQLite connection would outlive a deleted file.
        return create_engine(url, **options, pool_recycle=0 if address.file else -1)
    except ImportError:
        raise InputError('PostgreSQL needs the cluster extra: pip install ".[cluster]"') from None


def _connect(address: Address) -> Any:
    if address.file:
        file = sqlite3.connect(address.file, timeout=60, check_same_thread=False)
        file.execute("PRAGMA synchronous = NORMAL")
        return file
    import psycopg

    url = address.url
    settings: dict[str, Any] = _NETWORK | url.translate_connect_args(username="user", database="dbname")
    settings |= dict(url.query) | (address.secrets or json.loads(os.environ.get(SECRETS_VARIABLE, "{}")))
    # Client-side binding makes a statement one message, so the idle timeout catches a writer frozen anywhere.
    server = psycopg.connect(**settings, cursor_factory=psycopg.ClientCursor)
    server.execute(_SESSION)
    server.commit()
    return server


def _is_misaddressed(error: DBAPIError) -> bool:
    connecting = error.statement is None
    return connecting and any(words in str(error.orig) for words in _BAD_ADDRESS)
