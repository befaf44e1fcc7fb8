"""The models that are served: one answers a user at a time, and the other reorders candidates."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from factors.errors import InputError
from factors.factor import MISSING, Factor
from factors.histories import Histories
from factors.kinds.outside.finite import as_float32, candidates_of, rankable
from factors.kinds.outside.masks import without_masks
from factors.options import nearest
from factors.rules import RuleOptions
from factors.tables.formats import DecimalMark
from tuner.ranking.rows import Rows, as_rows
from tuner.serving.arguments import Catalogue, require_count
from tuner.serving.explaining import Explanation, falls_without
from tuner.serving.filters import Filters, ItemAttributes, Where
from tuner.serving.history import HistoryReader
from tuner.serving.lists import FittedBlend, Recommender, Request
from tuner.serving.reranking import Reranker
from tuner.serving.saving import SavedModel, read_model, write_model, write_reranker

ItemId = str | int

MOST_PASSED_OVER = 200  # Excluded items are dropped from a longer list, unless there are more than this.


class WrongCallError(InputError, AttributeError):
    """A model was asked for a method that only the other kind of model has."""


class _ServedBlend:
    """What both kinds of model tell about themselves."""

    def __init__(self, blend: FittedBlend, rules: RuleOptions) -> None:
        self._blend, self._rules = blend, rules

    @property
    def weights(self) -> dict[str, float]:
        """Each factor's weight. An adaptive model then reorders the best items under these."""
        return dict(self._blend.weights)

    @property
    def factors(self) -> tuple[str, ...]:
        """The names of the factors that it blends, with those that an adaptive model only reorders by."""
        return tuple(sorted(self._blend.terms))

    @property
    def is_adaptive(self) -> bool:
        """Whether it is an adaptive blend."""
        return self._blend.adaptive is not None

    @property
    def rules(self) -> dict[str, Any]:
        """The keys of the [rules] that its lists keep. It is empty if there are none."""
        return self._rules.model_dump(exclude_defaults=True)


class Model(_ServedBlend):
    """A blend with its fitted factors, from `Study.fit` or `tuner.load`. Threads may share it.

    Example:
        >>> model = study.fit(report.recommended)
        >>> len(model.recommend(user="u1", k=3))
        3
    """

    def __init__(
        self,
        recommender: Recommender,
        catalogue: Catalogue,
        reader: HistoryReader,
        attributes: ItemAttributes,
        rules: RuleOptions,
    ) -> None:
        super().__init__(recommender.blend, rules)
        self._recommender, self._catalogue, self._reader = recommender, catalogue, reader
        self._filters = Filters(attributes, recommender.train)

    @property
    def items(self) -> list[str]:
        """The IDs of all items that the model knows."""
        return list(self._catalogue.items)

    @property
    def attributes(self) -> list[str]:
        """The names of the items' attributes that `where` can filter by."""
        return list(self._filters.attributes.names)

    @property
    def predict(self) -> str:
        """The requests that its weights were tuned for: "window", "next" or "together"."""
        return self._recommender.predict

    @property
    def window(self) -> str | None:
        """For how long it is meant to be used before it is fitted again, such as "1d". None without dates."""
        return self._recommender.window

    def recommend(
        self,
        user: str | int | None = None,
        *,
        history: Any = (),
        k: int = 10,
        where: Where | None = None,
        allow: Iterable[ItemId] | None = None,
        exclude: Iterable[ItemId] = (),
        scores: Mapping[str, Any] | None = None,
    ) -> list[tuple[str, float]]:
        """One user's best items, within the study's rules if it has any.

        Args:
            user: The user's ID. An unknown one, or none, is a new user.
            history: Events that the model hasn't seen, oldest first. They are added to the user's own. Each
                is an item's ID, a pair of an ID and a time, or a dict with the log's columns; a frame of
                events works too. Unknown items are ignored. An event without the columns that a factor's
                SQL names counts as the log's most usual kind of event.
            k: How many items. The rules are for a list of this length.
            where: Only items with these attributes may be listed, as in {"category": "lamps"}. A list of
                values stands for any of them, and None for an empty cell.
            allow: Only these items may be listed, such as those in stock. By default, all.
            exclude: These items are not listed. Like `allow`, it changes no other item's score.
            scores: This user's scores from your own models, by factor: a dict by item, or a sequence in
                the order of `items`. Needed for those that could not be saved.

        Returns:
            Up to k pairs of an item and its score, best first. A score is no probability.

        Example:
            >>> in_stock = ["i3", "i5", "i8"]
            >>> found = model.recommend(history=["i1", "i2"], allow=in_stock, exclude=["i5"])
            >>> sorted(item for item, score in found)
            ['i3', 'i8']
        """
        require_count("k", k)
        histories = self._histories(user, history)
        given = {name: self._as_rows(name, own, histories) for name, own in (scores or {}).items()}
        passing = self._filters.find(where)
        if allow is not None:
            passing = self._filters.allowing(passing, allow, self._catalogue)
        excluded = set(self._catalogue.find_items(exclude, "exclude").tolist()) - {-1}
        if excluded and (passing.keeper or len(excluded) > MOST_PASSED_OVER):
            passing, excluded = self._filters.without(passing, list(excluded)), set()
        request = Request(int(k) + len(excluded), wanted=passing.wanted, scores=given, keeper=passing.keeper)
        (found,) = self._recommender.lists(histories, request)
        labels, pairs = self._catalogue.items, zip(found.items.tolist(), found.scores.tolist(), strict=True)
        return [(labels[item], score) for item, score in pairs if item not in excluded][:k]

    def explain(
        self,
        item: ItemId,
        user: str | int | None = None,
        *,
        history: Any = (),
        k: int = 5,
        scores: Mapping[str, Any] | None = None,
    ) -> Explanation:
        """Says why an item scores as it does for a user, as "because you bought..." needs.

        Args:
            item: Any item that the user could be recommended.
            user, history, scores: As for `recommend`.
            k: How many of the user's items to name, for each factor and in all.

        Returns:
            An `Explanation`, with each factor's share and the user's items that count most.

        Example:
            >>> (item, score), *others = model.recommend(history=["i1", "i2"])
            >>> why = model.explain(item, history=["i1", "i2"])
            >>> why.score == score, set(why.because) <= {"i1", "i2"}
            (True, True)
        """
        require_count("k", k)
        labels, recommender = self._catalogue.items, self._recommender
        (index,) = self._catalogue.find_items([item], "item").tolist()
        if index < 0:
            raise InputError(f'explain: the model has no item "{item!s:.80}". Give one that it recommends.')
        histories, wanted = self._histories(user, history), np.arange(len(labels)) == index
        given = {name: self._as_rows(name, own, histories) for name, own in (scores or {}).items()}
        (found,) = recommender.lists(histories, Request(1, with_shares=True, wanted=wanted, scores=given))
        if not len(found.items):
            why = "their history rules it out" if recommender.train.allowed[index] else "items.only omits it"
            raise InputError(f'explain: "{labels[index]}" has no score for this user, because {why}.')
        shares = {name: float(share[0]) for name, share in found.shares.items()}
        falls: dict[str, dict[str, float]] = {name: {} for name in shares}
        if len(histories.items):  # So the user is not new, and has the main blend.
            for name in shares.keys() - given.keys():
                by_index = falls_without(recommender.blend.terms[name], histories, index)
                falls[name] = {labels[own]: fall for own, fall in by_index.items()}
        is_repeat = bool((histories.items == index).any())
        return Explanation.of(labels[index], float(found.scores[0]), shares, falls, k, is_repeat=is_repeat)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model for `tuner.load`. A reader sees the earlier model or this one, never a part.

        Args:
            folder: A new or empty folder, or one that holds an earlier model.

        Example:
            >>> model.save("model")
        """
        parts = self._recommender, self._catalogue, self._reader, self._filters.attributes, self._rules
        write_model(Path(folder), SavedModel(*parts))

    def __repr__(self) -> str:
        return f"<Model of {len(self._catalogue.items):,} items: {_summary(self._recommender.blend)}>"

    def __getattr__(self, name: str) -> Any:
        if name != "rerank":
            return object.__getattribute__(self, name)
        raise WrongCallError(
            "This model was fitted on events, so it has no score columns to blend. To order some items for a "
            "user, call recommend(user, allow=items)."
        )

    def _histories(self, user: str | int | None, history: Any) -> Histories:
        """One history: the user's known events, and those of the request."""
        index = self._catalogue.find_user(user)
        known = self._recommender.train.histories.of(np.array([index], np.int32))
        return self._reader.extend(known, history, self._catalogue)

    def _as_rows(self, name: str, given: Any, histories: Histories) -> Rows:
        """One factor's scores, as they came with the request, as a row over all items."""
        terms, n_items = self._recommender.blend.terms, len(self._catalogue.items)
        if name not in terms:
            raise InputError(f'scores: the model has no factor "{name}". {nearest(name, list(terms))}')
        row = np.full(n_items + 1, MISSING)
        try:
            if hasattr(given, "items"):
                pairs = dict(given.items())
                row[self._catalogue.find_items(pairs, "scores")] = as_float32(np.array(list(pairs.values())))
            else:
                row[:-1] = as_float32(given).reshape(n_items)
        except (TypeError, ValueError):
            raise InputError(
                f'scores: give "{name}" a dict of numbers by item, or {n_items:,} in the order of items.'
            ) from None
        if not (row[:-1] < np.inf)[candidates_of(histories, self._recommender.train.allowed)[0]].all():
            raise InputError(
                f'scores: "{name}" has NaN or infinity. Leave those items out, or give them -inf.'
            )
        return as_rows(without_masks(rankable(row[None, :-1]), terms[name].missing), keeps_order=True)


class CandidatesModel(_ServedBlend):
    """A blend of score columns, from `Study.fit` or `tuner.load` for a study of [candidates].

    It knows no users or items, and reorders the rows that it is given. Threads may share it.
    """

    def __init__(self, reranker: Reranker, decimal_marks: dict[str, DecimalMark]) -> None:
        super().__init__(reranker.blend, reranker.rules)
        self._reranker, self._decimal_marks = reranker, decimal_marks

    def rerank(self, candidates: Any, *, k: int | None = None) -> Any:
        """Reorders lists of candidates, within the study's rules if it has any.

        Args:
            candidates: A pandas, Polars or Arrow frame with the study's columns for the list, the item and
                the blend's scores, and those that rules name. Without the first, it is one list.
            k: How many rows of each list to keep, which the rules are for. By default all are kept, and the
                rules are for as many as the study's metric reads.

        Returns:
            The same kind of frame, with each list's best row first and the lists in the order they came. It
            gains `rank` and `score`, or `blend_rank` and `blend_score` where the frame has such a column.

        Example:
            >>> shown = events.drop_duplicates(["user", "item"]).assign(ctr=lambda rows: rows.index % 7)
            >>> lists = tuner.Study.propose(shown.assign(clicked=shown.ctr == 6), label="clicked")
            >>> lists.fit({"ctr": 1}).rerank(shown, k=1).ctr.tolist()
            [6, ...]
        """
        if k is not None:
            require_count("k", k)
        return self._reranker.rerank(candidates, k, self._decimal_marks)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model for `tuner.load`, as `Model.save` does.

        Args:
            folder: A new or empty folder, or one that holds an earlier model.

        Example:
            >>> model.save("model")
        """
        write_reranker(Path(folder), self._reranker, self._decimal_marks)

    def __repr__(self) -> str:
        return f"<Model of candidates: {_summary(self._reranker.blend)}>"

    def __getattr__(self, name: str) -> Any:
        if name != "recommend":
            return object.__getattribute__(self, name)
        raise WrongCallError(
            "This model is from a study of candidates, so it needs them: call rerank(frame)."
        )


def _summary(blend: FittedBlend) -> str:
    parts = [f"{name} {term.weight:.3g}" for name, term in blend.terms.items()]
    return ", ".join([*parts, "adaptive"] if blend.adaptive else parts)


def load(folder: str | os.PathLike[str], *, kinds: Iterable[type[Factor]] = ()) -> Model | CandidatesModel:
    """Maps a model that `tuner fit` or `Model.save` wrote. It needs no study, log, store or database.

    Args:
        folder: The model's folder.
        kinds: Your own `Factor` subclasses, if the model uses any.

    Returns:
        A `Model`, or a `CandidatesModel` if it is from a study of candidates. A damaged folder, or one from a
        newer version, raises `InputError`.

    Example:
        >>> model.save("model")
        >>> tuner.load("model").recommend(user="u1") == model.recommend(user="u1")
        True
    """
    saved = read_model(Path(folder), kinds)
    return Model(*saved) if isinstance(saved, SavedModel) else CandidatesModel(*saved)
