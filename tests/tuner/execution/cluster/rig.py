"""One study that every fault must leave unchanged, and gates that hold it in mid-search for the fault."""

import json
import sqlite3
import subprocess
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass

import psutil
import psycopg
from sqlalchemy import text

from tests.processes import DEADLINE, started, wait_until
from tests.studies import TUNER, Study, write_study
from tuner.search.run import BATCH_TRIALS
from tuner.trials.schema import create_schema

BUDGET = BATCH_TRIALS + 100  # more than a batch, so a blend is partly stored when its last trial is held up
BLENDS = 'combinations = [["pop", "ucf"], ["next", "ucf"]]'
TOTAL = 1 + 1 + 3 + 2 * BUDGET
WAITING = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"


@dataclass(frozen=True)
class Outcome:
    report: dict
    trials: list


class Rig:
    """The study in a folder of its own. Use it in a `with` block, which ends its processes."""

    storage = None

    def __init__(self, folder):
        self.folder = folder
        self.path = write_study(folder, trials=BUDGET, search=BLENDS, users=80, items=60)
        self.study = Study(self.path, storage=self.storage)
        self._open = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.close()

    def start(self, *arguments, program=TUNER):
        """`tuner run`, in a process of its own."""
        command = [*program, "run", self.path, "--json", *arguments]
        env = {"TUNER_STORAGE": self.storage or ""}
        return self._open.enter_context(started(command, self.folder / "log", env, stdout=subprocess.PIPE))

    def finish(self, run):
        output, _ = run.communicate(timeout=DEADLINE)
        assert run.returncode == 0, self.log
        return Outcome(json.loads(output), self.trials())

    def run_here(self, **where):
        return Outcome(json.loads(json.dumps(self.study.run(**where).as_json())), self.trials())

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def trials(self):
        query = """
            SELECT study_name, number, state, value, value_json
            FROM studies JOIN trials USING (study_id)
            LEFT JOIN trial_values USING (trial_id) LEFT JOIN trial_system_attributes USING (trial_id)"""
        return sorted(map(tuple, self.study.database.transact(lambda c: c.execute(text(query)).all())))

    def open_gate(self):
        self._gate.close()

    def is_in_mid_search(self):
        counts = Counter(name for name, *_ in self.trials() if "+" in name)
        return any(0 < count < BUDGET for count in counts.values())


class SqliteRig(Rig):
    def close_gate(self):
        """Lets `wait_at_gate` take SQLite's write lock as soon as there are trials."""
        create_schema(self.study.database)
        path = self.study.database.address.file
        self._gate = self._open.enter_context(
            closing(sqlite3.connect(path, timeout=DEADLINE, isolation_level=None))
        )

    def wait_at_gate(self):
        def lock_if_begun():
            self._gate.execute("BEGIN IMMEDIATE")
            (count,) = self._gate.execute("SELECT count(*) FROM trials").fetchone()
            if count:
                return count
            self._gate.execute("COMMIT")
            return 0

        assert wait_until(lock_if_begun, "trials are stored") < TOTAL


class PostgresRig(Rig):
    def __init__(self, folder, server):
        self.server, self.database = server, server.new_database()
        self.storage = server.url(self.database)
        super().__init__(folder)

    def close_gate(self):
        """A trigger holds up each blend's last trial, inside the transaction that has locked its study."""
        create_schema(self.study.database)
        self._gate = self._open.enter_context(closing(self.server.connect(self.database)))
        self._gate.execute(f"""
            CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
            CREATE TRIGGER gate BEFORE INSERT ON trials
            FOR EACH ROW WHEN (NEW.number = {BUDGET - 1}) EXECUTE FUNCTION pass_gate();
            SELECT pg_advisory_lock(1)""")

    def wait_at_gate(self, writers=1):
        """Returns the ports from which the waiting writers are connected."""

        def ports():
            found = [port for (port,) in self._gate.execute(f"SELECT client_port {WAITING}", ["advisory"])]
            return found if len(found) >= writers else None

        waiting = wait_until(ports, "writers reach the gate")
        assert self.is_in_mid_search()
        return waiting

    def forget_writers(self):
        """The server notices a dead client only when it answers, so its statement would stay at the gate."""
        self._gate.execute(f"SELECT pg_terminate_backend(pid, 60000) {WAITING}", ["advisory"])

    def a_writer_waits_for_a_study(self):
        return self._gate.execute(f"SELECT 1 {WAITING}", ["transactionid"]).fetchone()

    def writer_among(self, processes):
        """The process that waits at the gate, and the port of its connection."""
        ports = self.wait_at_gate()
        for process in (psutil.Process(process.pid) for process in processes):
            for connection in process.net_connections("tcp"):
                if connection.laddr.port in ports:
                    return process, connection.laddr.port
        raise AssertionError("Some other process is writing.")

    def state_of(self, port):
        with self.server.connect() as server:
            found = server.execute("SELECT state FROM pg_stat_activity WHERE client_port = %s", [port])
            return next((state for (state,) in found), "gone")

    def a_study_is_locked(self):
        with self.server.connect(self.database) as server:
            try:
                server.execute("SELECT 1 FROM studies FOR UPDATE NOWAIT")
            except psycopg.errors.LockNotAvailable:
                return True
        return False


def local_workers_of(run):
    children = psutil.Process(run.pid).children(recursive=True)
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]
