"""Fits a blend for serving: its factors, the histories of its users, and how to read a request."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

import duckdb
import numpy as np

from factors.candidates.lists import CandidateLists
from factors.candidates.reading import decimal_marks
from factors.data import Training
from factors.errors import InputError
from factors.events.cuts import choose_method
from factors.events.log import Log
from factors.events.training import outliers_among, whole_log
from factors.factor import Factor
from factors.fitting import FittedFactor
from factors.histories import Expression, Histories, exclusion_expressions, usual_values
from factors.kinds import is_built_in
from factors.kinds.scores import OutsideScores
from factors.tables.coding import look_up, most_frequent, positions
from factors.tables.formats import ColumnFormat
from factors.tables.names import columns_in, places_of, plain, quote_paths
from factors.tables.options import FileForm
from factors.tables.own_row import beyond_own_row
from factors.tables.sql import connect, identifier, seal
from tuner.execution.workers import local_threads
from tuner.ranking.scaling import Scaling
from tuner.serving.arguments import Catalogue
from tuner.serving.filters import ItemAttributes
from tuner.serving.history import HistoryReader
from tuner.serving.lists import FittedBlend, Recommender, Term
from tuner.serving.model import CandidatesModel, Model
from tuner.serving.reranking import Reranker
from tuner.spec.blend import Blend, check_factors
from tuner.store.keyed import KeyedFactor
from tuner.workspace import Workspace

Fit = Callable[[str, Factor], FittedFactor | None]


def fit_model(study: Workspace, chosen: Blend) -> Model | CandidatesModel:
    """Fits the blend on all events, and keeps only what a request needs."""
    if study.file.candidates:
        reranker = fit_reranker(study, chosen)
        return CandidatesModel(reranker, decimal_marks(study.file.candidates, study.data, reranker.columns))
    log = study.log
    for note in log.time_notes:
        study.progress.say(note)
    outliers = outlier_ids(log)
    train = whole_log(log, outliers)

    def fit(name: str, factor: Factor) -> FittedFactor | None:
        if isinstance(factor, OutsideScores) and not factor.can_be_saved(train):
            return None
        require_retrained(chosen, name, factor, train)
        return FittedFactor.fit(factor, train)

    recommender = fit_recommender(study, train, chosen, fit)
    factors = [factor for blend in chosen.with_fallback() for factor in blend.factors.values()]
    expressions = [expression for factor in factors for expression in factor.expressions()]
    expressions += exclusion_expressions(train.histories.exclude_seen)
    reader = _history_reader(log, train.histories, expressions)
    histories = with_outliers(train, log, outliers).histories
    histories = replace(histories, values={sql: histories.values[sql] for sql in sorted(reader.needed_where)})
    recommender = replace(
        recommender,
        train=Training([], [], histories, train.allowed, rules=train.rules),
        predict=chosen.tuned_for.predict or log.options.split.predict,
        window=chosen.tuned_for.window or _window_of(log),
    )
    catalogue = Catalogue.of(train, log.item_labels(train.item_ids))
    attributes = attributes_for_filters(study, train)
    return Model(recommender, catalogue, reader, attributes, study.file.rules)


def attributes_for_filters(study: Workspace, train: Training) -> ItemAttributes:
    about_events = _about_events(study.log)
    kept = {name: attribute for name, attribute in train.item_attributes.items() if name not in about_events}
    return ItemAttributes.of(kept, study.file.separators)


def _about_events(log: Log) -> set[str]:
    """Where the events' columns serve as attributes, those that describe an event or its user, not its item.

    They are no use in a filter, and a saved model must not pass on a column such as the buyer's address.
    """
    source, found = log.item_attributes, set()
    if source.ids is not None:
        return set()
    repeated = (np.bincount(log.items) > 1)[log.items]  # An item's only event would agree with itself.
    for name, column in source.columns.items():
        usual = most_frequent(column, log.items, len(log.item_ids))
        of_items = look_up(positions(usual.values, column.values), usual.codes)
        judged = repeated & (column.codes >= 0)
        n_agreeing = np.count_nonzero(judged & (of_items[log.items] == column.codes))
        n_items = len(np.unique(log.items[judged]))  # One event of each agrees in any case.
        if 2 * (n_agreeing - n_items) < np.count_nonzero(judged) - n_items:
            found.add(name)
    return found - set(source.options.derive)


def _window_of(log: Log) -> str | None:
    """The length of the study's windows, if it has any. A log may be fitted that is too short to split."""
    if log.options.split.window is None:
        with suppress(InputError):
            return windows.length if (windows := choose_method(log).windows) else None
    return log.options.split.window


def _history_reader(log: Log, fitted_on: Histories, expressions: Sequence[Expression]) -> HistoryReader:
    events, time = log.options.events, log.options.events.time or "time"
    where = events.where if events.where and _applies_to_requests(events.where, log) else None
    needed_where: dict[str, list[str | None]] = {}
    for expression in expressions:
        needed_where.setdefault(expression.sql, []).append(expression.needed_where)
    steps, seconds = fitted_on.steps, log.seconds
    return HistoryReader(
        user=events.user,
        item=events.item,
        time=None if events.ordered and places_of(time, log.columns) else time,
        formats=log.formats,
        ticks=(log.times.ticks or 1) if log.times and not log.times.are_dates else 1,
        until=None if steps is None or seconds is None else float(seconds[steps.max()]),
        where=where,
        columns={sql: columns_in(sql, log.columns) for sql in filter(None, [where, *needed_where])},
        needed_where=needed_where,
        usual_values={
            sql: value for sql, value in usual_values(fitted_on.values).items() if sql in needed_where
        },
    )


def _applies_to_requests(where: str, log: Log) -> bool:
    """Whether `events.where` judges an event by itself, and doesn't choose a period or compare rows."""
    if columns_in(where, [log.options.events.time or "time"]):
        return False
    # Only the columns' types matter to DuckDB's plan. IDs have no format, and are text.
    types = {
        "text": "VARCHAR",
        "integer": "BIGINT",
        "number": "DOUBLE",
        "boolean": "BOOLEAN",
        "date": "TIMESTAMP",
    }
    cells = ["0"]
    for name in columns_in(where, log.columns):
        written = log.formats.get(plain(name), ColumnFormat("text"))
        cells.append(f"NULL::{types.get(written.type, 'VARCHAR[]')} AS {identifier(name)}")
    with connect() as connection, suppress(duckdb.BinderException):  # a nested type may not be as guessed
        seal(connection)
        return not beyond_own_row(connection, quote_paths(where, log.columns), f"SELECT {', '.join(cells)}")
    return True


def fit_reranker(study: Workspace, chosen: Blend) -> Reranker:
    """A blend of score columns. It has nothing to learn, so it is fitted on no lists."""
    none = np.empty(0, np.int32)
    train, table = CandidateLists.of([], none, none, {}), study.file.events
    recommender = fit_recommender(study, train, chosen, lambda _, factor: FittedFactor.fit(factor, train))
    form = FileForm(decimal=table.decimal, time_format=table.time_format)
    return Reranker(
        recommender.blend, table.user, table.item, study.file.tuned_metric.k, study.file.rules, form
    )


def fit_recommender(study: Workspace, train: Training, chosen: Blend, fit: Fit) -> Recommender:
    """Fits the factors side by side. Slow fits take turns, since each may need most of the memory."""

    def scaling_of(blend: Blend, name: str, factor: Factor) -> Scaling:
        span = blend.typical_spans.get(name)
        # Only this needs the split, which may not fit.
        if span is None and blend.weights.get(name) and factor.scale == ("global",):
            span = study.store.typical_span(KeyedFactor.of(factor, study.folds), blend.options.get(name, {}))
        return Scaling(factor.scale[0], factor.floor[0], span or 0.0)

    def fitted(blend: Blend, threads: Executor) -> FittedBlend:
        check_factors(blend.factors, train)
        started = {
            name: threads.submit(fit, name, factor)
            for name, factor in blend.factors.items()
            if not (factor.slow_to_fit or is_users_own(factor))
        }
        terms = {}
        for name, factor in blend.factors.items():
            if isinstance(factor, OutsideScores):
                for line in factor.notes(train):
                    study.progress.say(f"{name}: {line}")
            terms[name] = Term(
                blend.weights.get(name, 0.0),
                scaling_of(blend, name, factor),
                started[name].result() if name in started else fit(name, factor),
                blend.options.get(name, {}),
                factor.missing if isinstance(factor, OutsideScores) else (),
            )
        return FittedBlend(terms, blend.adaptive)

    popularity = np.bincount(train.histories.pair_items, minlength=len(train.item_ids)).astype(np.float64)
    with local_threads() as pool:
        main = fitted(chosen, pool.here)
        for_new_users = fitted(chosen.new_users, pool.here) if chosen.new_users else None
    return Recommender(train, main, for_new_users, popularity)


def is_users_own(factor: Factor) -> bool:
    """Whether it is a user's own model or kind, which may not be safe in threads or in other processes."""
    return isinstance(factor, OutsideScores) or not is_built_in(factor)


def require_retrained(chosen: Blend, name: str, factor: Factor, train: Training) -> None:
    """Refuses a user's own model that was trained on the split, and not given anew for all events."""
    if isinstance(factor, OutsideScores) and name not in chosen.supplied and factor.needs_retraining(train):
        source = "path" if factor.files() else "function"
        way = f'options={{"{name}": {{"{source}": ...}}}}'
        way += f" in Python, or --option {name}.path=FILE" if factor.files() else ""
        raise InputError(
            f'"{name}" is your own model, so it can\'t be refitted on all events. Train it on them and '
            f"give its scores with {way}. To check the lists on the split, recommend has a held-out option."
        )


def outlier_ids(log: Log) -> list[str]:
    """The users whom `whole_log` leaves out, so that no factor is fitted on them."""
    return [log.user_ids[n] for n in np.flatnonzero(outliers_among(log, np.ones(len(log.users), bool)))]


def with_outliers(train: Training, log: Log, outliers: Iterable[str]) -> Training:
    """Adds the outliers' events after the fit, so that they are served from their own histories.

    Events are added only for the users and items that `train` lists.
    """
    if not (outliers := list(outliers)):
        return train
    user_index = np.full(len(log.user_ids), -1)
    user_index[positions(outliers, log.user_ids)] = positions(outliers, train.user_ids)
    users, items = user_index[log.users], positions(log.item_ids, train.item_ids)[log.items]
    events, old = np.flatnonzero((users >= 0) & (items >= 0)), train.histories
    places, n_steps = old.starts[users[events]], int(log.steps[events].max(initial=0)) + 1
    histories = replace(
        old,
        starts=(old.starts + users[events].searchsorted(np.arange(len(old.starts)))).astype(np.int32),
        items=np.insert(old.items, places, items[events]),
        steps=None if old.steps is None else np.insert(old.steps, places, log.steps[events]),
        # Events after the last one that was fitted on count as of that moment.
        elapsed=None if old.elapsed is None else np.pad(old.elapsed, (0, max(n_steps - len(old.elapsed), 0))),
        values={sql: np.insert(own, places, log.values[sql][events]) for sql, own in old.values.items()},
    )
    return replace(train, histories=histories)
