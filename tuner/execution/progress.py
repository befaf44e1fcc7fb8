"""Messages and progress bars, on standard error."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.text import Text

Show = Callable[[int, int], None]

PAUSES = (10.0, 30.0)  # These seconds pass before a step's first line of progress, and between later ones.


def plain_text(text: str) -> Text:
    """Escapes users' text, so that it is read neither as markup nor as commands to the terminal."""
    return Text("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text))


class Progress:
    def __init__(self, *, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, highlight=False)

    def say(self, message: str) -> None:
        self._console.print(plain_text(message), soft_wrap=True)

    def bar(self, title: str) -> AbstractContextManager[Show]:
        """Gives a function to call with the amount done and the total."""
        return self._live_bar(title) if self._console.is_interactive else self._lines(title)

    @contextmanager
    def _lines(self, title: str) -> Iterator[Show]:
        """A log can't be redrawn, so it gets a line now and then, even while the count stands still."""
        began, ended, count = time.monotonic(), threading.Event(), "starting"

        def show(done: int, total: int) -> None:
            nonlocal count
            count = f"{done}/{total}"

        def write_line() -> None:
            self.say(f"{title}: {count} after {timedelta(seconds=round(time.monotonic() - began))}")

        def keep_writing() -> None:
            pause, later = PAUSES
            while not ended.wait(pause):
                write_line()
                pause = later

        writer = threading.Thread(target=keep_writing, daemon=True)
        writer.start()
        try:
            yield show
        finally:
            ended.set()
            writer.join()
            write_line()

    @contextmanager
    def _live_bar(self, title: str) -> Iterator[Show]:
        columns = (
            TextColumn("{task.description:<16}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Bars(*columns, console=self._console, refresh_per_second=4, disable=self._console.quiet) as bars:
            task = bars.add_task(title, total=None)
            yield lambda done, total: bars.update(task, completed=done, total=total)


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 0.1):,.1f} MB"
