"""optuna-dashboard itself, on a connection that cannot write."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4
from wsgiref.types import StartResponse, WSGIEnvironment

import optuna_dashboard
from optuna.storages import RDBStorage, get_storage
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial
from optuna_dashboard._importance import param_importance_cache, param_importance_cache_lock

from tuner.dashboard.listing import Listing
from tuner.dashboard.pages import ADDITIONS
from tuner.spec.space import Space
from tuner.trials.database import Database, engine_options
from tuner.trials.optuna_tables import TRIAL_KEY, sentinel_rows

_PAGE_HEADERS = {"content-type", "content-security-policy"}  # the others describe the page without additions


class OptunaApp:
    """It and its open tabs cache by ID, so it is good only while the database keeps all that it has seen."""

    def __init__(self, database: Database, listing: Listing | None) -> None:
        self._database, self._storage = database, _Storage(database, listing)
        self._seen = database.transact(sentinel_rows)
        self._edition = uuid4().hex  # tells a tab that what it holds came from another
        self._app = optuna_dashboard.wsgi(get_storage(self._storage))
        with param_importance_cache_lock:
            param_importance_cache.clear()  # the one cache that belongs to no app

    def is_stale(self) -> bool:
        """Whether a study or trial was deleted. A new study or database may have taken its ID."""
        seen = self._seen
        now, kept = self._database.transact(lambda c: (sentinel_rows(c), sentinel_rows(c, among=seen)))
        if seen <= kept:
            self._seen = now
        return not seen <= kept

    def study_names(self) -> dict[int, str]:
        return {study._study_id: study.study_name for study in self._storage.get_all_studies()}

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        is_page = request["PATH_INFO"].startswith("/dashboard/")

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            kept = [header for header in headers if not is_page or header[0].lower() in _PAGE_HEADERS]
            return respond(status, [*kept, ("Tuner-Edition", self._edition)], *error)

        request.setdefault("HTTP_ACCEPT_ENCODING", "")  # it fails on a request without one
        if is_page:  # a browser's stored copy may lack the additions
            request = {key: value for key, value in request.items() if not key.startswith("HTTP_IF_")}
        body: Iterable[bytes] = self._app(request, start)
        return [b"".join(body).replace(b"</body>", ADDITIONS + b"</body>")] if is_page else body


class _Storage(RDBStorage):
    def __init__(self, database: Database, listing: Listing | None) -> None:
        url, options = engine_options(database.address, read_only=True)
        options["pool_pre_ping"] = True
        super().__init__(url, options, skip_compatibility_check=True, skip_table_creation=True)
        self._listing = listing

    def get_all_studies(self) -> list[FrozenStudy]:
        studies = {study._study_id: study for study in super().get_all_studies()}
        if self._listing is None:
            return [studies[study_id] for study_id in sorted(studies)]
        places = [place for place in self._listing().places if place.study_id in studies]
        for place in places:
            studies[place.study_id].study_name = ("★ " if place.recommended else "") + place.label
        return [studies[place.study_id] for place in places]

    def _build_frozen_trial_from_trial_model(self, trial: Any) -> FrozenTrial:
        """A single factor's weight is always 1, and would still get most of the importance."""
        frozen = super()._build_frozen_trial_from_trial_model(trial)
        weights = frozen.system_attrs.get(TRIAL_KEY, {}).get("weights", {})
        if len(weights) == 1:
            (label,) = Space(tuple(weights), ()).weight_labels.values()
            del frozen.params[label], frozen.distributions[label]
        return frozen
