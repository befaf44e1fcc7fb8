"""A fitted blend that answers one user at a time."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from factors.data import Mask
from factors.errors import InputError
from factors.factor import MISSING, Factor
from factors.histories import Histories
from factors.kinds.outside.finite import as_float32, candidates_of, rankable
from factors.kinds.outside.masks import without_masks
from factors.options import nearest
from tuner.ranking.rows import Rows, as_rows
from tuner.serving.arguments import require_count
from tuner.serving.catalogue import Catalogue
from tuner.serving.lists import FittedBlend, Lister, Request
from tuner.serving.requests import EventForm
from tuner.serving.reranking import Reranker
from tuner.serving.saving import read_model, write_model, write_reranker

ItemId = str | int


class Model:
    """A blend with its fitted factors, from `Study.fit` or `tuner.load`. Threads may share it.

    Example:
        >>> model = study.fit(report.recommended)
        >>> len(model.recommend(user="u1", k=3))
        3
    """

    def __init__(self, lister: Lister, catalogue: Catalogue, form: EventForm) -> None:
        self._lister, self._catalogue, self._form = lister, catalogue, form

    @property
    def items(self) -> list[str]:
        """The IDs of all items that the model knows."""
        return list(self._catalogue.items)

    @property
    def weights(self) -> dict[str, float]:
        """Each factor's weight. An adaptive model then reorders the best items under these."""
        return dict(self._blend.weights)

    @property
    def _blend(self) -> FittedBlend:
        return self._lister.blend

    def recommend(
        self,
        user: str | int | None = None,
        *,
        history: Any = (),
        k: int = 10,
        allow: Iterable[ItemId] | None = None,
        exclude: Iterable[ItemId] = (),
        scores: Mapping[str, Any] | None = None,
    ) -> list[tuple[str, float]]:
        """One user's best items.

        Args:
            user: The user's ID. An unknown one, or none, is a new user.
            history: Events that the model hasn't seen, oldest first. They are added to the user's own. Each
                is an item's ID, a pair of an ID and a time, or a dict with the log's columns; a frame of
                events works too. Unknown items are ignored. An event without the columns that a factor's
                SQL names meets every condition, and weighs 1.
            k: How many items.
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
        index = -1 if user is None else self._catalogue.find_user(user)
        known = self._lister.train.histories.of(np.array([index], np.int32))
        histories = self._form.extend(known, history, self._catalogue)
        given = {name: self._as_rows(name, own, histories) for name, own in (scores or {}).items()}
        (found,) = self._lister.lists(
            histories, Request(k, wanted=self._wanted(allow, exclude), scores=given)
        )
        labels = self._catalogue.items
        return [
            (labels[item], score)
            for item, score in zip(found.items.tolist(), found.scores.tolist(), strict=True)
        ]

    def rerank(self, candidates: Any, *, k: int | None = None) -> Any:
        """Reorders lists of candidates, for a model from a study of [candidates].

        Args:
            candidates: A pandas, Polars or Arrow frame with the study's columns for the list, the item and
                the blend's scores. Without the column for the list, it is one list.
            k: How many rows of each list to keep. By default, all.

        Returns:
            The same kind of frame, with each list's best row first and the lists in the order they came. It
            gains `rank` and `score`, or `blend_rank` and `blend_score` where the frame has such a column.

        Example:
            >>> shown = events.drop_duplicates(["user", "item"]).assign(ctr=lambda rows: rows.index % 7)
            >>> lists = tuner.Study.propose(shown.assign(clicked=shown.ctr == 6), label="clicked")
            >>> lists.fit({"ctr": 1}).rerank(shown, k=1).ctr.tolist()
            [6, ...]
        """
        raise InputError(
            "This model was fitted on events, so it has no score columns to blend. To order some items for a "
            "user, call recommend(user, allow=items)."
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model for `tuner.load`. A reader sees the earlier model or this one, never a part.

        Args:
            folder: A new or empty folder, or one that holds an earlier model.

        Example:
            >>> model.save("model")
        """
        write_model(Path(folder), self._lister, self._catalogue, self._form)

    def __repr__(self) -> str:
        weights = ", ".join(f"{name} {weight:.3g}" for name, weight in self.weights.items())
        return f"<Model of {self._subject()}: {weights}{', adaptive' * bool(self._blend.adaptive)}>"

    def _subject(self) -> str:
        return f"{len(self._catalogue.items):,} items"

    def _wanted(self, allow: Iterable[ItemId] | None, exclude: Iterable[ItemId] | None) -> Mask | None:
        excluded = self._catalogue.find_items(exclude)
        if allow is None and not len(excluded):
            return None
        wanted = np.full(len(self._catalogue.items) + 1, allow is None)  # unknown items land on the last
        wanted[self._catalogue.find_items(allow)] = True
        wanted[excluded] = False
        return wanted[:-1]

    def _as_rows(self, name: str, given: Any, histories: Histories) -> Rows:
        terms, n_items = self._lister.blend.terms, len(self._catalogue.items)
        if name not in terms:
            raise InputError(f'scores: the model has no factor "{name}". {nearest(name, list(terms))}')
        row = np.full(n_items + 1, MISSING)
        try:
            if hasattr(given, "items"):
                pairs = dict(given.items())
                row[self._catalogue.find_items(pairs)] = as_float32(np.array(list(pairs.values())))
            else:
                row[:-1] = as_float32(given).reshape(n_items)
        except (TypeError, ValueError):
            raise InputError(
                f'scores: give "{name}" a dict of numbers by item, or {n_items:,} in the order of items.'
            ) from None
        if not (row[:-1] < np.inf)[candidates_of(histories, self._lister.train.allowed)[0]].all():
            raise InputError(
                f'scores: "{name}" has NaN or infinity. Leave those items out, or give them -inf.'
            )
        return as_rows(without_masks(rankable(row[None, :-1]), terms[name].missing), keeps_order=True)


class CandidatesModel(Model):
    """From a study of candidates. It knows no users or items."""

    def __init__(self, reranker: Reranker) -> None:
        self._reranker = reranker

    @property
    def items(self) -> list[str]:
        return []

    @property
    def _blend(self) -> FittedBlend:
        return self._reranker.blend

    def recommend(self, *_: Any, **__: Any) -> list[tuple[str, float]]:
        raise InputError("This model is from a study of candidates, so it needs them: call rerank(frame).")

    def rerank(self, candidates: Any, *, k: int | None = None) -> Any:
        if k is not None:
            require_count("k", k)
        return self._reranker.rerank(candidates, k)

    def save(self, folder: str | os.PathLike[str]) -> None:
        write_reranker(Path(folder), self._reranker)

    def _subject(self) -> str:
        return "candidates"


def load(folder: str | os.PathLike[str], *, kinds: Iterable[type[Factor]] = ()) -> Model:
    """Maps a model that `tuner fit` or `Model.save` wrote. It needs no study, log, store or database.

    Args:
        folder: The model's folder.
        kinds: Your own `Factor` subclasses, if the model uses any.

    Returns:
        The model. A damaged folder, or one from a newer version, raises `InputError`.

    Example:
        >>> model.save("model")
        >>> tuner.load("model").recommend(user="u1") == model.recommend(user="u1")
        True
    """
    saved = read_model(Path(folder), kinds)
    return CandidatesModel(saved) if isinstance(saved, Reranker) else Model(*saved)
