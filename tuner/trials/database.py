"""Transactions that outlast a short outage, and messages for those that don't."""

import json
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, NullPool, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from factors.errors import InputError, TunerError, missing_extra
from tuner.execution.stopping import give_way, stop_signal
from tuner.trials.address import Address
from tuner.trials.connecting import connect

T = TypeVar("T")

RETRY_SECONDS = 25
FIRST_CONTACT_SECONDS = 3  # a database that never answered is more likely mistyped than restarting

_BAD_ADDRESS = (
    "authentication failed",
    "no password supplied",
    "no pg_hba.conf entry",
    "does not exist",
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
        """The same database, through connections that cannot change or create it."""
        return Database(self.address, read_only=True)

    def transact(self, work: Callable[[Connection], T], *, writes: bool = False) -> T:
        """Runs `work` in one transaction, again and again through an outage, so it must be repeatable."""
        first_failure = None  # patience starts here, so that a thawed worker still has all of it
        while True:
            try:
                with self.engine.begin() as connection:
                    self._has_answered = True
                    if self.address.file:
                        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                    return work(connection)
            except DBAPIError as error:
                failure, may_pass = self._explain(error), self._may_pass(error)
            first_failure = first_failure or time.monotonic()
            patience = RETRY_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS
            if not may_pass or time.monotonic() - first_failure > patience:
                raise failure  # outside the handler, as the driver's error may hold the password
            give_way(stop_signal.get())
            time.sleep(0.5)

    def _may_pass(self, error: DBAPIError) -> bool:
        if self.address.file:
            return "database is locked" in str(error.orig)
        lost = error.connection_invalidated or isinstance(error, OperationalError)
        return lost and not _is_misaddressed(error)

    def _explain(self, error: DBAPIError) -> TunerError:
        cause = str(error.orig).strip().partition("\n")[0]
        if _is_misaddressed(error):
            return InputError(
                f"Can't use the database {self.address}: {cause}. Check the address. On every machine, "
                "the password comes from PGPASSWORD or ~/.pgpass."
            )
        return TunerError(
            f"The database {self.address} failed: {cause}. Stored trials are kept: mend that and run again."
        )


def engine_options(address: Address, read_only: bool) -> tuple[str, dict[str, Any]]:
    """For SQLAlchemy and Optuna. The URL names only the dialect, so nothing can log a secret."""
    # An idle reader of a deleted SQLite file would keep its -shm file in use, which breaks the new database.
    unpooled = address.file and read_only
    pool = {"poolclass": NullPool} if unpooled else {"poolclass": QueuePool, "max_overflow": -1}
    return f"{address.url.drivername}://", {
        "creator": lambda: connect(address, read_only=read_only),
        **pool,
        "pool_recycle": 0 if address.file else -1,  # a pooled SQLite connection would outlive a deleted file
        "hide_parameters": True,
    }


@cache
def _engine(address: Address, read_only: bool, _secrets: str) -> Engine:
    url, options = engine_options(address, read_only)
    try:
        return create_engine(url, **options)
    except ImportError:
        raise missing_extra("PostgreSQL", "cluster", '"psycopg[binary]"') from None


def _is_misaddressed(error: DBAPIError) -> bool:
    connecting = error.statement is None
    return connecting and any(words in str(error.orig) for words in _BAD_ADDRESS)
