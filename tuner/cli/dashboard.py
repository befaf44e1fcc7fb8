"""The command that serves optuna-dashboard."""

import os
import sys
from functools import partial
from typing import Annotated

from typer import Option

from tuner.cli.common import Data, Dir, Json, Storage, StudyPath, show


def dashboard(
    study: StudyPath,
    host: Annotated[
        str, Option(metavar="H", help="Any but loopback needs TUNER_DASHBOARD_PASSWORD to be set.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8080,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name by which browsers reach it. Repeatable.")
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Also list other studies, and those of earlier data or options.")
    ] = False,
    data: Data = None,
    dir: Dir = None,
    storage: Storage = None,
    json: Json = False,
) -> None:
    """Watch the ranking, and the trials in optuna-dashboard, read-only."""
    from tuner.dashboard.guard import PASSWORD_VARIABLE, Guard

    guard = Guard(host, os.environ.get(PASSWORD_VARIABLE, ""), allow_host or ())

    from tuner.dashboard.app import App
    from tuner.dashboard.ranking import LiveRanking
    from tuner.dashboard.server import Server
    from tuner.trials.schema import has_schema
    from tuner.workspace import Workspace

    reopen = partial(Workspace, study, data=data, dir=dir, storage=storage, progress=True)
    opened = reopen()
    ranking = None if everything else LiveRanking(reopen)
    database = opened.database.for_reading()
    if not has_schema(database):
        opened.progress.say(f"{opened.database.address} has no trials yet. Waiting for `tuner run`.")
    if ranking and ranking.n_hidden:
        opened.progress.say(f"Combinations of other studies, data or options: {ranking.n_hidden}. See --all.")
    with Server(host, port, guard.protect(App(database, ranking))) as server:
        show(json, {"url": server.url}, f"The dashboard is at {server.url} (Ctrl-C stops it).")
        sys.stdout.flush()
        server.serve_forever()
