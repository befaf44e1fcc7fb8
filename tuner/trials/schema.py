"""Creates the tables, and checks their versions."""

from contextlib import AbstractContextManager, nullcontext

from filelock import FileLock
from sqlalchemy import Connection, inspect, text

from factors.errors import InputError
from factors.files import writing_to
from tuner.trials.database import Database, engine_options

DATABASE_FORMAT = 1
OPTUNA_REVISION = "v3.2.0.a"
_CREATION_LOCK = 0x74756E6572


def has_schema(database: Database) -> bool:
    """Whether the database is ready for trials. Refuses one that is newer than this version."""
    if database.address.file and not database.address.file.exists():
        return False
    return database.transact(lambda connection: _check(database, connection))


def create_schema(database: Database) -> None:
    if has_schema(database):
        return

    def create(connection: Connection) -> None:
        if database.address.file:
            connection.exec_driver_sql("COMMIT")  # neither WAL nor Optuna can wait for our transaction
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        else:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _CREATION_LOCK})
        if _check(database, connection):
            return
        _create_optuna_tables(database)
        # Last, and in one statement, so that it marks a finished schema.
        connection.execute(text(f"CREATE TABLE tuner_format AS SELECT {DATABASE_FORMAT} AS version"))
        _check(database, connection)

    lock: AbstractContextManager[object] = nullcontext()
    if file := database.address.file:
        with writing_to(file):
            lock = FileLock(f"{file}.lock").acquire()
    with lock:
        database.transact(create)


def _create_optuna_tables(database: Database) -> None:
    from optuna.exceptions import StorageInternalError
    from optuna.storages import RDBStorage

    url, options = engine_options(database.address, database.read_only)
    try:
        RDBStorage(url, options, skip_compatibility_check=True).engine.dispose()
    except StorageInternalError as error:
        raise error.__cause__ or error from None  # Optuna calls an outage "invalid data"


def _check(database: Database, connection: Connection) -> bool:
    if not inspect(connection).has_table("tuner_format"):
        return False
    version = connection.scalar(text("SELECT version FROM tuner_format"))
    if version > DATABASE_FORMAT:
        raise InputError(
            f"The database {database.address} has format {version}, and this dyadic-tuner reads up to "
            f"{DATABASE_FORMAT}. Upgrade it."
        )
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision != OPTUNA_REVISION:
        raise InputError(
            f"The database {database.address} has Optuna's schema {revision}, and this dyadic-tuner writes "
            f"{OPTUNA_REVISION}. Run `optuna storage upgrade` on an older one, or upgrade dyadic-tuner."
        )
    return True
