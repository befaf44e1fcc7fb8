"""Runs the command as a user would, and watches what it takes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


@dataclass(frozen=True)
class Usage:
    seconds: float
    private_bytes: int  # the peak, summed over the command and its workers; mapped files don't count
    disk_bytes: int  # the peak growth of the disk, temporary files included
    result: Any

    def cells(self) -> list[str]:
        return [
            f"{self.seconds:.1f} s",
            f"{self.disk_bytes / 1e9:.2f} GB",
            f"{self.private_bytes / 1e9:.2f} GB",
        ]


def watch(work: Path, *arguments: object, **environment: str) -> Usage:
    return watch_module(work, "tuner", *arguments, "--json", **environment)


def watch_module(work: Path, module: str, *arguments: object, **environment: str) -> Usage:
    """The module prints its result as JSON."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    used_before, private, disk = psutil.disk_usage(str(work)).used, 0, 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = psutil.Popen(
            command, stdout=output, stderr=errors, env=os.environ | {"TMPDIR": str(work)} | environment
        )
        family, listed = [process], began
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if time.perf_counter() - listed > 1:  # listing is slow, and takes a core from the workers
                    family, listed = [process, *process.children(recursive=True)], time.perf_counter()
                memories = [member.memory_info() for member in family]
                private = max(private, sum(memory.rss - memory.shared for memory in memories))
            disk = max(disk, psutil.disk_usage(str(work)).used - used_before)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if not (text := output.read()):
            raise subprocess.SubprocessError(errors.read())
    return Usage(seconds, private, disk, json.loads(text))
