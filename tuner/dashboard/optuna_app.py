"""Runs optuna-dashboard on a connection that cannot write, and adds our style and script to its pages."""

import re
from collections.abc import Iterable
from typing import Any
from uuid import uuid4
from wsgiref.types import StartResponse, WSGIEnvironment

import optuna_dashboard
from optuna.storages import RDBStorage, get_storage
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial
from optuna_dashboard._importance import param_importance_cache, param_importance_cache_lock

from tuner.dashboard.pages import ADDITIONS
from tuner.dashboard.ranking import LiveRanking
from tuner.reports.notes import NOTE_HEADING
from tuner.spec.space import Space
from tuner.trials.database import Database, engine_options
from tuner.trials.optuna_tables import TRIAL_KEY, sentinel_rows

# A page's other headers, such as its length, are wrong once we have added to it.
_PAGE_HEADERS = {"content-type", "content-security-policy"}
_STUDY_PAGE = re.compile(r"/dashboard/studies/(?P<id>[0-9]{1,18})(/.*)?")
_NOTE_PREFIX = "dashboard:note_str:"  # of the attributes that hold the numbered parts of a study's note
_NO_VERDICT = "The verdict and this combination's place appear when `tuner run` ends."


class OptunaApp:
    """One instance of optuna-dashboard.

    It and its open tabs cache studies and trials by ID. A database may reuse the IDs of deleted rows, so the
    instance must be replaced once it `is_stale`.
    """

    def __init__(self, database: Database, ranking: LiveRanking | None) -> None:
        self._database, self._storage = database, _Storage(database, ranking)
        self._seen = database.transact(sentinel_rows)
        self._instance_id = uuid4().hex  # An open tab starts afresh when this changes.
        self._app = optuna_dashboard.wsgi(get_storage(self._storage))
        with param_importance_cache_lock:
            param_importance_cache.clear()  # This cache is global, so it outlives an instance.

    def is_stale(self) -> bool:
        """Says whether a study or trial that this instance has seen was deleted."""
        seen = self._seen
        now, kept = self._database.transact(lambda c: (sentinel_rows(c), sentinel_rows(c, among=seen)))
        if seen <= kept:
            self._seen = now
        return not seen <= kept

    def study_names(self) -> dict[int, str]:
        return {study._study_id: study.study_name for study in self._storage.get_all_studies()}

    def has_page(self, path: str) -> bool:
        """optuna-dashboard itself answers any path under /dashboard/, with a page that then stays empty."""
        if of_study := _STUDY_PAGE.fullmatch(path):
            return int(of_study["id"]) in self.study_names()
        return path == "/dashboard/compare-studies"

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        is_page = request["PATH_INFO"].startswith("/dashboard/")

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            kept = [header for header in headers if not is_page or header[0].lower() in _PAGE_HEADERS]
            return respond(status, [*kept, ("Tuner-Instance", self._instance_id)], *error)

        request.setdefault("HTTP_ACCEPT_ENCODING", "")  # optuna-dashboard fails on a request without it.
        if is_page:  # A browser's cached copy may lack our additions.
            request = {key: value for key, value in request.items() if not key.startswith("HTTP_IF_")}
        body: Iterable[bytes] = self._app(request, start)
        return [b"".join(body).replace(b"</body>", ADDITIONS + b"</body>")] if is_page else body


class _Storage(RDBStorage):
    """Shows optuna-dashboard only the ranked studies, in their order and under short names."""

    def __init__(self, database: Database, ranking: LiveRanking | None) -> None:
        url, options = engine_options(database.address, read_only=True)
        options["pool_pre_ping"] = True
        super().__init__(url, options, skip_compatibility_check=True, skip_table_creation=True)
        self._ranking = ranking

    def get_all_studies(self) -> list[FrozenStudy]:
        studies = {study._study_id: study for study in super().get_all_studies()}
        if self._ranking is None:
            return [studies[study_id] for study_id in sorted(studies)]
        ranking = self._ranking.current()
        names = {row.study_id: ("★ " if row.recommended else "") + row.label for row in ranking.rows}
        names |= {s.record.study_id: f"ranges of {s.factor}" for s in ranking.ranges if s.record}
        shown = [studies[study_id] for study_id in names if study_id in studies]
        for study in shown:
            study.study_name = names[study._study_id]
            if ranking.verdict is None:
                _withdraw_note(study)
        return shown

    def _build_frozen_trial_from_trial_model(self, trial: Any) -> FrozenTrial:
        """Hides a single factor's weight, which is always 1 and would still get most of the importance."""
        frozen = super()._build_frozen_trial_from_trial_model(trial)
        weights = frozen.system_attrs.get(TRIAL_KEY, {}).get("weights", {})
        if len(weights) == 1:
            (label,) = Space(tuple(weights), ()).weight_labels.values()
            del frozen.params[label], frozen.distributions[label]
        return frozen


def _withdraw_note(study: FrozenStudy) -> None:
    """Hides the verdict and the place that an earlier run wrote. A user's own note stays."""
    if study.system_attrs.get(f"{_NOTE_PREFIX}0", "").startswith(NOTE_HEADING):
        others = {key: value for key, value in study.system_attrs.items() if not key.startswith(_NOTE_PREFIX)}
        study.system_attrs = others | {f"{_NOTE_PREFIX}0": _NO_VERDICT}
