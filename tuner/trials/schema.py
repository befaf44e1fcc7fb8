"""Creates the tables, after checking that the database can take them."""

import re
from contextlib import AbstractContextManager, nullcontext

from filelock import FileLock
from sqlalchemy import Connection, inspect, text

from factors.errors import InputError
from factors.files import writing_to
from tuner.trials import optuna_tables
from tuner.trials.database import Database

DATABASE_FORMAT = 1
OPTUNA_REVISION = "v3.2.0.a"
_ANY_OPTUNA_REVISION = re.compile(r"v\d+\.\d+\.\d+\.[a-z]")
_CREATION_LOCK = 0x74756E6572


def has_schema(database: Database) -> bool:
    """Says whether the database is ready for trials. Refuses one that this version must not write to."""
    if database.address.file and not database.address.file.exists():
        return False
    return database.transact(lambda connection: _check(database, connection))


def create_schema(database: Database) -> None:
    """Creates the missing tables in one transaction. Processes that come at the same time take turns."""
    if has_schema(database):
        return

    def create(connection: Connection) -> None:
        if database.address.file:
            connection.exec_driver_sql("COMMIT")  # The journal mode can't change inside a transaction.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # Importing Optuna on a busy machine must not be taken for a frozen writer.
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
            lock_schema(connection)
        if _check(database, connection):
            return
        optuna_tables.create_tables(connection)
        connection.execute(text(f"CREATE TABLE tuner_format AS SELECT {DATABASE_FORMAT} AS version"))
        _check(database, connection)  # The installed Optuna may have a newer schema than we write.

    lock: AbstractContextManager[object] = nullcontext()
    if file := database.address.file:
        with writing_to(file):
            lock = FileLock(f"{file}.lock").acquire()
    with lock:
        database.transact(create)


def lock_schema(connection: Connection) -> None:
    """Makes transactions that may create a table take turns. SQLite's writers always do."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _CREATION_LOCK})


def _check(database: Database, connection: Connection) -> bool:
    """Does the work of `has_schema` inside a transaction, and writes nothing."""
    tables = inspect(connection).get_table_names()
    if "tuner_format" in tables:
        version = connection.scalar(text("SELECT version FROM tuner_format"))
        if version > DATABASE_FORMAT:
            raise InputError(
                f"The database {database.address} has format {version}, and this dyadic-tuner reads up to "
                f"{DATABASE_FORMAT}. Upgrade it."
            )
    if "alembic_version" in tables:
        _check_revision(database, connection)
    elif tables and (clashing := optuna_tables.clashing_tables(connection)):
        raise _another_applications(database, clashing[0])
    return "tuner_format" in tables


def _check_revision(database: Database, connection: Connection) -> None:
    """Every application that migrates with Alembic, as Optuna does, keeps its revision in this table."""
    revisions = list(connection.scalars(text("SELECT version_num FROM alembic_version")))
    if len(revisions) != 1 or not _ANY_OPTUNA_REVISION.fullmatch(revisions[0]):
        raise _another_applications(database, "alembic_version")
    if revisions[0] != OPTUNA_REVISION:
        raise InputError(
            f"The database {database.address} has Optuna's schema {revisions[0]}, and this dyadic-tuner "
            f"writes {OPTUNA_REVISION}. Run `optuna storage upgrade` on an older one, or upgrade "
            "dyadic-tuner."
        )


def _another_applications(database: Database, table: str) -> InputError:
    return InputError(
        f'Can\'t use the database {database.address}: its table "{table}" belongs to another application, '
        "and Optuna needs that name. Nothing was written. Give the trials a database of their own."
    )
