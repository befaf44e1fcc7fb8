"""The `tuner` command. It imports little until a command needs it, so that --help answers at once."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from factors.errors import InputError, TunerError
from tuner.cli import dashboard, results, searching, serving, starting

app = typer.Typer(
    help="Finds the best blend of a hybrid recommender's factors, and says whether the gain is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    starting.demo,
    starting.init,
    searching.build,
    searching.run,
    searching.status,
    results.history,
    results.report,
    results.evaluate,
    results.export,
    serving.recommend,
    serving.fit,
    serving.check,
    starting.split,
    dashboard.dashboard,
    searching.clean,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dyadic-tuner {version('dyadic-tuner')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names may not fit the terminal's encoding
    try:
        # Collecting garbage while the libraries load, and again at exit, adds 40% to a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        app(prog_name="tuner")
    except TunerError as error:
        from tuner.execution.progress import Progress

        Progress(shown=True).say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit(
            "Error: out of memory. Stored trials are kept: run again with fewer --workers or tuning users."
        )
