"""The ranking at /, and under it optuna-dashboard's pages for each combination."""

from collections.abc import Iterable
from http import HTTPStatus
from threading import Lock
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from factors.errors import TunerError
from tuner.dashboard.guard import plain_answer
from tuner.dashboard.listing import Listing
from tuner.dashboard.optuna_app import OptunaApp
from tuner.dashboard.pages import ASSETS, asset, front_page
from tuner.trials.database import Database
from tuner.trials.schema import has_schema


class App:
    """Lists every Optuna study in the database if there is no `listing`."""

    def __init__(self, database: Database, listing: Listing | None) -> None:
        self._database, self._listing = database, listing
        self._optuna: OptunaApp | None = None
        self._lock = Lock()

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        try:
            app = self._route(request["PATH_INFO"].rstrip("/"))
        except TunerError as error:
            app = _come_back(str(error))
        return app(request, respond)

    def _route(self, path: str) -> WSGIApplication:
        if path in ASSETS:
            return asset(path)
        if path == "/dashboard":  # optuna-dashboard's own list neither ranks nor follows a run
            return plain_answer(HTTPStatus.FOUND, "See the ranking.", ("Location", "/"))
        # Optuna would create the tables itself.
        if not has_schema(self._database):
            return _come_back("No trials yet. This page will follow `tuner run` once it starts.")
        optuna = self._fresh_optuna()
        if path:
            return optuna
        return front_page(self._listing(), {}) if self._listing else front_page(None, optuna.study_names())

    def _fresh_optuna(self) -> OptunaApp:
        with self._lock:
            if self._optuna is None or self._optuna.is_stale():
                if self._optuna and self._listing:
                    self._listing.forget()
                self._optuna = OptunaApp(self._database, self._listing)
            return self._optuna


def _come_back(excuse: str) -> WSGIApplication:
    return plain_answer(HTTPStatus.SERVICE_UNAVAILABLE, excuse, ("Refresh", "2"))
