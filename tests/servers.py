"""A real PostgreSQL server, PgBouncer and Dask cluster, on loopback. Needs no pytest."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from tests.processes import LOOPBACK, free_port, is_listening, started, wait_until

DASK = [sys.executable, "-m", "dask"]
# Even with no dashboard, Dask serves HTTP, and by default on every interface.
DASK_ON_LOOPBACK = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


class NotInstalledError(Exception):
    pass


class Postgres:
    """`with Postgres() as server: server.url()`. It checks passwords; keywords are its settings."""

    user = "tuner"

    def __init__(self, **settings):
        self.programs = self._find_programs()
        self._settings = [f"--{name}={value}" for name, value in settings.items()]
        self.port, self.password = free_port(), f"pw{secrets.token_hex(8)}"
        self._server = None
        # PostgreSQL and PgBouncer refuse to run as root.
        self.account = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tuner-postgres-"))
        try:
            (self.folder / "password").write_text(self.password)
            if self.account:
                shutil.chown(self.folder, **self.account)
                shutil.chown(self.folder / "password", **self.account)
            options = f"-D data -U {self.user} -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
            if self._launch("initdb", *options.split()).wait():
                raise RuntimeError(self.log)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres", *, password=True):
        login = f"{self.user}:{self.password}" if password else self.user
        return f"postgresql://{login}@{LOOPBACK}:{self.port}/{database}"

    def new_database(self):
        """The name of an empty database, for `url` and `connect`."""
        name = f"trials_{secrets.token_hex(4)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)

    def start(self):
        """Does nothing if it is running."""
        if self._server is None:
            place = ["-D", "data", "-h", LOOPBACK, "-p", self.port, "-k", ""]
            self._server = self._launch("postgres", *place, *self._settings)
            wait_until(self._is_ready, "PostgreSQL accepts connections")

    def crash(self):
        """Stops with no checkpoint and no goodbye, so the next start has to recover."""
        if self._server:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait()
            self._server = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _launch(self, program, *arguments):
        with (self.folder / "log").open("ab") as log:
            command = [self.programs / program, *map(str, arguments)]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self.account)

    def _is_ready(self):
        if self._server.poll() is not None:
            raise RuntimeError(self.log)
        with suppress(psycopg.OperationalError), self.connect():
            return True

    @staticmethod
    def _find_programs():
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
        for initdb in filter(None, [*debian, shutil.which("initdb")]):
            return Path(initdb).resolve().parent
        raise NotInstalledError("PostgreSQL is not installed (Debian: apt-get install postgresql)")


@contextmanager
def pgbouncer(server, database):
    """Gives a URL of the database on which all clients take turns, by transaction, on one connection."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        raise NotInstalledError("PgBouncer is not installed (Debian: apt-get install pgbouncer)")
    port = free_port()
    users, settings, log = (server.folder / f"pgbouncer-{port}.{end}" for end in ("txt", "ini", "log"))
    users.write_text(f'"{server.user}" "{server.password}"\n')
    settings.write_text(
        f"[databases]\n{database} = host={LOOPBACK} port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 1\nquery_wait_timeout = 30\n"
    )
    with started([program, settings], log, **server.account) as process:
        wait_until(lambda: is_listening(port) or process.poll() is not None, "PgBouncer listens")
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        yield server.url(database).replace(f":{server.port}/", f":{port}/")


class Cluster:
    """`with Cluster(folder) as cluster: cluster.add_workers(3)`, then use `cluster.address`."""

    def __init__(self, folder, env=None):
        self.folder, self.env, self.port = Path(folder), env or {}, free_port()
        self.address = f"tcp://{LOOPBACK}:{self.port}"
        self.workers = {}
        self._processes = ExitStack()

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scheduler = self._start("scheduler", ["scheduler", "--port", self.port], {})
        return self

    def __exit__(self, *_):
        self._processes.close()

    def add_workers(self, count, env=None, **options):
        """Returns once they have joined. They have no nanny, so a killed one stays dead."""
        wait_until(lambda: is_listening(self.port), "the scheduler listens")
        names = [f"worker-{len(self.workers) + n}" for n in range(count)]
        for name in names:
            arguments = ["worker", self.address, "--name", name, "--nthreads", 1, "--no-nanny"]
            self.workers[name] = self._start(name, [*arguments, "--memory-limit", 0], env or {}, **options)
        wait_until(lambda: all("Registered to" in self.log(name) for name in names), "the workers join")
        return [self.workers[name] for name in names]

    def log(self, name="*"):
        return "".join(path.read_text() for path in self.folder.glob(f"{name}.log"))

    def _start(self, name, arguments, env, **options):
        quiet = {
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false",
        }
        command, log = [*DASK, *arguments, *DASK_ON_LOOPBACK], self.folder / f"{name}.log"
        return self._processes.enter_context(started(command, log, quiet | self.env | env, **options))
