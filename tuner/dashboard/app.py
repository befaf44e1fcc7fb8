"""Routes requests to the ranking at /, or to optuna-dashboard's pages for each combination."""

from collections.abc import Iterable
from http import HTTPStatus
from threading import Lock
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from factors.errors import TunerError
from tuner.dashboard.guard import plain_answer
from tuner.dashboard.optuna_app import OptunaApp
from tuner.dashboard.pages import ASSETS, asset, front_page, missing_page
from tuner.dashboard.ranking import LiveRanking
from tuner.dashboard.trends import trends_of
from tuner.trials.database import Database
from tuner.trials.schema import has_schema


class App:
    """This is the WSGI application. Without a `ranking`, it lists every Optuna study in the database."""

    def __init__(self, database: Database, ranking: LiveRanking | None) -> None:
        self._database, self._ranking = database, ranking
        self._optuna: OptunaApp | None = None
        self._lock = Lock()

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        try:
            app = self._route(request["PATH_INFO"].rstrip("/"))
        except TunerError as error:
            app = _retry_page(str(error))
        return app(request, respond)

    def _route(self, path: str) -> WSGIApplication:
        if path in ASSETS:
            return asset(path)
        if path == "/dashboard":  # optuna-dashboard's own list neither ranks nor follows a run.
            return plain_answer(HTTPStatus.FOUND, "See the ranking.", ("Location", "/"))
        # optuna-dashboard can start only once a run has created the tables.
        if not has_schema(self._database):
            return _retry_page("No trials yet. This page will follow `tuner run` once it starts.")
        optuna = self._fresh_optuna()
        if path.startswith("/dashboard/") and not optuna.has_page(path):
            return missing_page()
        if path:
            return optuna
        if self._ranking:
            return front_page(self._ranking.current(), {}, trends_of(self._ranking.timeline()))
        return front_page(None, optuna.study_names())

    def _fresh_optuna(self) -> OptunaApp:
        with self._lock:
            if self._optuna is None or self._optuna.is_stale():
                if self._optuna and self._ranking:
                    self._ranking.clear_caches()
                self._optuna = OptunaApp(self._database, self._ranking)
            return self._optuna


def _retry_page(reason: str) -> WSGIApplication:
    """Shows why there is nothing to see yet, and makes the browser ask again in two seconds."""
    return plain_answer(HTTPStatus.SERVICE_UNAVAILABLE, reason, ("Refresh", "2"))
