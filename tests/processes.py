"""Starting processes, and waiting for what they do."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
DEADLINE = 240  # seconds; only a failing test waits this long


def wait_until(condition, what, seconds=DEADLINE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting until {what}.")
        time.sleep(0.05)
    return found


def free_port():
    """Below the ports of outgoing connections, one of which could take it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def started(command, log, env=None, **options):
    """A process that ends with the block, as do its children. `env` adds to ours."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | (env or {}),
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | options,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
