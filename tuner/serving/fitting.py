"""Fits a blend for serving."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from factors.candidates.lists import Lists
from factors.data import Training
from factors.errors import InputError
from factors.events.training import whole_log
from factors.factor import Factor
from factors.fitting import FittedFactor
from factors.histories import ruling_expressions
from factors.kinds.scores import OutsideScores
from tuner.ranking.scaling import Scaling
from tuner.serving.catalogue import Catalogue
from tuner.serving.lists import FittedBlend, Lister, Term
from tuner.serving.model import CandidatesModel, Model
from tuner.serving.outliers import outlier_ids, with_outliers
from tuner.serving.requests import EventForm
from tuner.serving.reranking import Reranker
from tuner.spec.blend import Blend, check_factors
from tuner.store.keyed import KeyedFactor
from tuner.workspace import Workspace

Fit = Callable[[str, Factor], FittedFactor | None]


def fit_model(study: Workspace, chosen: Blend) -> Model:
    if study.file.candidates:
        return CandidatesModel(fit_reranker(study, chosen))
    log, events = study.log, study.file.events
    for note in log.time_notes:
        study.progress.say(note)
    train = whole_log(log, outliers := outlier_ids(log))

    def fit(name: str, factor: Factor) -> FittedFactor | None:
        if isinstance(factor, OutsideScores) and not factor.can_be_saved(train):
            return None
        require_retrained(chosen, name, factor, train)
        return FittedFactor.fit(factor, train)

    lister = fit_lister(study, train, chosen, fit)
    expressions = [
        e for blend in chosen.with_fallback() for f in blend.factors.values() for e in f.expressions()
    ]
    expressions += ruling_expressions(train.histories.exclude_seen)
    used, histories = {e.sql for e in expressions}, with_outliers(train, log, outliers).histories
    histories = replace(histories, values={sql: histories.values[sql] for sql in sorted(used)})
    lister = replace(lister, train=Training([], [], histories, train.allowed))
    steps = train.histories.steps
    until = None if steps is None or log.seconds is None else float(log.seconds[steps.max()])
    form = EventForm.of(events, log, until, expressions)
    return Model(lister, Catalogue.of(train, log.item_labels(train.item_ids)), form)


def fit_reranker(study: Workspace, chosen: Blend) -> Reranker:
    """Columns learn nothing from the study's lists."""
    none = np.empty(0, np.int32)
    train, table = Lists.of([], none, none, {}), study.file.events
    lister = fit_lister(study, train, chosen, lambda _, factor: FittedFactor.fit(factor, train))
    return Reranker(lister.blend, table.user, table.item)


def fit_lister(study: Workspace, train: Training, chosen: Blend, fit: Fit) -> Lister:
    def fitted(blend: Blend) -> FittedBlend:
        check_factors(blend.factors, train)
        terms = {}
        for name, factor in blend.factors.items():
            if isinstance(factor, OutsideScores):
                for line in factor.notes(train):
                    study.progress.say(f"{name}: {line}")
            span, weight = blend.typical_spans.get(name), blend.weights.get(name, 0.0)
            # Only this needs the split, which may not fit.
            if span is None and weight and factor.scale == ("global",):
                span = study.store.typical_span(
                    KeyedFactor.of(factor, study.folds), blend.options.get(name, {})
                )
            scaling = Scaling(factor.scale[0], factor.floor[0], span or 0.0)
            missing = factor.missing if isinstance(factor, OutsideScores) else ()
            terms[name] = Term(weight, scaling, fit(name, factor), blend.options.get(name, {}), missing)
        return FittedBlend(terms, blend.adaptive)

    popularity = np.bincount(train.histories.pair_items, minlength=len(train.item_ids)).astype(np.float64)
    return Lister(train, fitted(chosen), fitted(chosen.new_users) if chosen.new_users else None, popularity)


def require_retrained(chosen: Blend, name: str, factor: Factor, train: Training) -> None:
    if isinstance(factor, OutsideScores) and name not in chosen.supplied and factor.needs_retraining(train):
        source = "path" if factor.files() else "function"
        way = f'options={{"{name}": {{"{source}": ...}}}}'
        way += f" in Python, or --option {name}.path=FILE" if factor.files() else ""
        raise InputError(
            f'"{name}" is your own model, so it can\'t be refitted on all events. Train it on them and '
            f"give its scores with {way}. To check the lists on the split, recommend has a held-out option."
        )
