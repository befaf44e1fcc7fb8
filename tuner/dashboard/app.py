"""optuna-dashboard itself, on a connection that cannot write."""

from collections.abc import Callable, Container, Iterable
from http import HTTPStatus
from threading import Lock
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.storages import RDBStorage, get_storage
from optuna.study._frozen import FrozenStudy

from factors.errors import TunerError
from tuner.dashboard.guard import plain_answer
from tuner.trials.database import Database, engine_options
from tuner.trials.schema import has_schema

Listed = Callable[[], Container[int]]  # gives the IDs of the Optuna studies to list


class App:
    """Waits for `tuner run` to create the tables, since Optuna would create them itself."""

    def __init__(self, database: Database, listed: Listed | None) -> None:
        self._database, self._listed = database, listed
        self._dashboard: WSGIApplication | None = None
        self._lock = Lock()

    def is_ready(self) -> bool:
        with self._lock:
            if self._dashboard is None and has_schema(self._database):
                cached = get_storage(_Storage(self._database, self._listed))
                self._dashboard = optuna_dashboard.wsgi(cached)
        return self._dashboard is not None

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        excuse = "No trials yet. This page will follow `tuner run` once it starts."
        try:
            self.is_ready()
        except TunerError as error:
            excuse = str(error)
        app = self._dashboard or plain_answer(HTTPStatus.SERVICE_UNAVAILABLE, excuse, ("Refresh", "2"))
        request.setdefault("HTTP_ACCEPT_ENCODING", "")  # it fails on a request without one
        return app(request, respond)


class _Storage(RDBStorage):
    def __init__(self, database: Database, listed: Listed | None) -> None:
        url, options = engine_options(database.address, read_only=True)
        options["pool_pre_ping"] = True
        super().__init__(url, options, skip_compatibility_check=True, skip_table_creation=True)
        self._listed = listed

    def get_all_studies(self) -> list[FrozenStudy]:
        studies = sorted(super().get_all_studies(), key=lambda study: study._study_id)
        if self._listed is None:
            return studies
        listed = self._listed()
        return [study for study in studies if study._study_id in listed]
