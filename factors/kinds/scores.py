"""The `scores` factor."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from factors.data import Side, Training
from factors.errors import InputError
from factors.factor import Fitted, GivenScores, Scores
from factors.fingerprint import fingerprint
from factors.histories import Histories
from factors.kinds.outside.forms import scores_of
from factors.options import OneOrMore
from factors.tables.options import FileForm, Frame, Text
from factors.tables.paths import files_at

if TYPE_CHECKING:
    from factors.kinds.outside.matching import AlignedScores

ScoreFunction = Callable[[list[str], list[str]], Any]  # from user IDs and item IDs to a users × items array

WINDOW = "{window}"  # In the name of a file, this stands for each window's start.
_SOURCES = ("path", "data", "function")
_BY_SPAN = {"max", "global"}  # the other scales go by rank
_ID_FILES = ("user_ids", "item_ids")
_SAVED_PREFIX = "0."  # of the arrays' names in a saved model

# A cache for each living Training, by its id. An entry has the files' stamps, the frame and the scores. It
# holds on to the frame, so that no other frame can take over its id.
_readings: dict[int, dict[str, tuple[list[object], object, "AlignedScores"]]] = {}


class OutsideScores(GivenScores, FileForm):
    """What the user's own model says: a table, NumPy arrays with ID lists, or a Python function.

    Args:
        path: A table or arrays of scores. A list of files is searched.
        data: A frame of user, item and score, or of item and score alone.
        function: Takes a list of user IDs and one of item IDs, and returns a users × items array.
        test_path, test_data, test_function: The model trained on test-train.csv, where the split has two.
        user, item, score: The names of a table's columns.
        user_ids, item_ids, test_user_ids, test_item_ids: Files of one ID a line, for a bare array.
        missing: Numbers that mean "no score", besides -inf, -1e9 and anything from -1e30 down.
        version: Change it to discard the stored scores and trials of a function that has changed.
        floor, scale: As for every factor.

    Example:
        >>> mine = tuner.OutsideScores(function=lambda users, items: [list(map(len, items))] * len(users))
        >>> tuner.Study("shop.toml", factors={"mine": mine}).evaluate({"mine": 1, "pop": 1})
        Evaluation(...)
    """

    kind: Literal["scores"] = "scores"
    path: OneOrMore[Text] = ()
    data: Frame = None
    function: ScoreFunction | None = Field(default=None, exclude=True)
    user: Text = "user"  # a table's columns
    item: Text = "item"
    score: Text = "score"
    user_ids: Text | None = None  # files of one ID a line, for arrays that don't hold their own
    item_ids: Text | None = None
    # The same for the model that was trained on the test users' longer histories.
    test_path: OneOrMore[Text] = ()
    test_data: Frame = None
    test_function: ScoreFunction | None = Field(default=None, exclude=True)
    test_user_ids: Text | None = None
    test_item_ids: Text | None = None
    version: str | None = None  # changing it starts afresh

    # For each source that has been read, whether it has one number an item. Copies of a factor share this.
    _is_by_item: dict[str | None, bool] = PrivateAttr(default_factory=dict)

    searched = ("path",)
    fitted_separately = searched
    revision = 1
    source_options: ClassVar[tuple[str, ...]] = (*_SOURCES, *_ID_FILES)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(self._has, _SOURCES)) != 1:
            raise ValueError("set path to a file of scores or, in Python, give data or a function; only one.")
        for source in _SOURCES:
            if self._has(f"test_{source}") and not self._has(source):
                raise ValueError(f"test_{source} goes with {source}. Give both models in the same way.")
        if self.test_path and len(self.test_path) != len(self.path):
            raise ValueError(
                f"path lists {len(self.path)} and test_path {len(self.test_path)} different files. "
                "Give one for each, in the same order."
            )
        if self.where is not None:
            raise ValueError("where picks the events to fit on, and these scores aren't fitted. Remove it.")
        return self

    def with_options(self, options: Mapping[str, Any]) -> Self:
        kept = {name: getattr(self, name) for name in self.model_fields_set}
        if options.keys() & _SOURCES:  # a new source takes the old one's place
            kept = {name: value for name, value in kept.items() if name.removeprefix("test_") not in _SOURCES}
            given = options.get("path")
            paths = given if isinstance(given, list | tuple) else [given]
            if self.test_path and all(path in self.path for path in paths):
                kept["test_path"] = [self.test_path[self.path.index(path)] for path in paths]
        changed = self.model_validate(kept | dict(options))
        if not options.keys() & {"data", "function", "user"}:
            changed._is_by_item = self._is_by_item
        return changed

    def for_testing(self) -> Self:
        """The factor with its `test_` sources in place of the others, if it has any."""
        keys = [key for key in self.source_options if self._has(f"test_{key}")]
        return self.with_options({key: getattr(self, f"test_{key}") for key in keys}) if keys else self

    @classmethod
    def from_saved(cls, definition: Mapping[str, Any]) -> Self:
        """Rebuilds a saved model's factor. Its definition may name no source, and scoring needs none."""
        return cls.model_validate({"path": "saved", **definition})

    def redefined(self, exported: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """The factor as an export defines it, with some further options."""
        if "path" in exported:
            return self.model_validate(exported).with_options(options)
        # A file can't hold a function or a frame, so the scores are the study's, scaled as when tuned.
        return self.with_options(
            {key: exported[key] for key in ("floor", "scale") if key in exported} | dict(options)
        )

    def check(self, train: Training) -> None:
        self._models(train)

    def inputs(self, train: Training) -> Sequence[object]:
        models = self._models(train)
        inputs: list[object] = [model.fingerprint for model in models]
        # This word is part of the key under which such scores' trials are stored.
        if any(model.survey.masked_candidates or self._would_tie(model) for model in models):
            inputs.append("mended")
        if any(model.survey.possible_placeholders for model in models):
            inputs.append("placeholders are scores")
        return [*inputs, *self.missing]

    def notes(self, train: Training) -> list[str]:
        """For each source: how many of the log's users and items it scores, and anything unusual in it."""
        lines = []
        for model in self._models(train):
            found = []
            if masks := model.survey.masks:
                found.append(f"Masked scores, such as -inf or -1e9, count as missing: {masks:,}.")
            if placeholders := model.survey.possible_placeholders:
                found.append(
                    f"Very low numbers, such as -9999, count as scores: {placeholders:,}. "
                    'If they mean "no score", list them in missing.'
                )
            if found and model.sampled:
                found.append(f"(Counted in a sample of {model.sampled} users.)")
            lines.append(" ".join([model.summary, *found]))
        return lines

    def notes_on_split(self, tuning: Training, testing: Training) -> list[str]:
        """The notes for the tuning model and the test model. Both trainings may be the same object."""
        lines, source = self.notes(tuning), next(filter(self._has, _SOURCES))
        trains_twice = testing is not tuning
        if not self._has(f"test_{source}"):
            if trains_twice and self.needs_history() and not any(WINDOW in name for name in self.path):
                lines.append(
                    f"{source} serves tuning and testing, so in the test this model knows fewer events than "
                    f"the other factors. Train another on test-train.csv, and give it as test_{source}."
                )
        elif trains_twice:
            lines += [f"for testing, {line}" for line in self.for_testing().notes(testing)]
        else:
            lines.append(f"test_{source} isn't used, since this split trains once for tuning and testing.")
        return lines

    def sees_every_event(self) -> bool:
        return False

    def needs_history(self) -> bool:
        """False for one number an item. That is known only once `check` or `fit` has read the table."""
        return not all(self._is_by_item.get(name) for name in self.path or [None])

    def needs_retraining(self, train: Training) -> bool:
        """Whether the user must train the model again before it is used with later events."""
        return not all("numbers" in model.arrays for model in self._models(train))

    def can_be_saved(self, train: Training) -> bool:
        """Whether a model to serve can hold these scores. If not, they come with each request."""
        if self.function is not None:
            return False
        return all(model.arrays.keys() & {"numbers", "user_embeddings"} for model in self._models(train))

    def files(self) -> list[str]:
        """The names of all the files that it reads, or patterns for them."""
        id_files = self.user_ids, self.item_ids, self.test_user_ids, self.test_item_ids
        return [name.replace(WINDOW, "*") for name in (*self.path, *self.test_path, *id_files) if name]

    def sources(self, *, testing: bool) -> list[str]:
        """Where each variant's scores come from, for messages."""
        used = self.for_testing() if testing else self
        form = "function" if used.data is None else "frame"
        return list(used.path) or [f"a {form}" if used is self else f"the test {form}"]

    def fit(self, train: Training) -> Fitted:
        (model,) = self._models(train)
        return {_SAVED_PREFIX + name: array for name, array in model.arrays.items()}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[Scores]:
        arrays = {name.removeprefix(_SAVED_PREFIX): array for name, array in fitted.items()}
        return [scores_of(arrays, histories, self.missing)]

    def _has(self, key: str) -> bool:
        return bool(getattr(self, key)) if key.endswith("path") else getattr(self, key) is not None

    def _would_tie(self, model: "AlignedScores") -> bool:
        """Whether this factor's scales would tie scores that differ, if they were not nudged apart."""
        survey, scales = model.survey, set(self.scale)
        by_rank, by_span = scales - _BY_SPAN, scales & _BY_SPAN
        return bool(survey.level_with_missing or (by_rank and survey.long) or (by_span and survey.crowded))

    def _models(self, train: Training) -> list["AlignedScores"]:
        from factors.kinds.outside.function import call_function

        if self.function is not None:
            return [call_function(self.function, self.missing, train)]
        return [self._read_once(name, train) for name in self.path or [None]]

    def _read_once(self, name: str | None, train: Training) -> "AlignedScores":
        from factors.kinds.outside.matching import file_stamps

        if id(train) not in _readings:
            weakref.finalize(train, _readings.pop, id(train), None)
        readings = _readings.setdefault(id(train), {})
        form = self.model_dump(
            include={*FileForm.model_fields, *_ID_FILES, "user", "item", "score", "missing"}
        )
        key = fingerprint(name, id(self.data), form)
        names = filter(None, (_for_window(n, train) for n in (name, self.user_ids, self.item_ids)))
        stamps = file_stamps(file for name in names for file in files_at(name, train.folder))
        if key not in readings or readings[key][0] != stamps:
            readings[key] = stamps, self.data, self._read(name, train)
        model = readings[key][2]
        self._is_by_item[name] = "numbers" in model.arrays
        return model

    def _read(self, name: str | None, train: Training) -> "AlignedScores":
        from factors.kinds.outside.arrays import read_score_arrays
        from factors.kinds.outside.table import read_score_table

        name = _for_window(name, train)
        if name and Path(name).suffix.lower() in (".npy", ".npz"):
            id_files: dict[Side, str | None] = {
                "user": _for_window(self.user_ids, train),
                "item": _for_window(self.item_ids, train),
            }
            return read_score_arrays(name, id_files, self.encoding, self.missing, train)
        options = self.for_file(name) if name else self.for_frame(self.data)
        return read_score_table(options, self.user, self.item, self.score, self.missing, train)


def _for_window(name: str | None, train: Training) -> str | None:
    """The name of the file for the window that follows these training events."""
    if name is None or WINDOW not in name:
        return name
    if train.window is None:
        raise InputError(
            f'"{name}" has a file for each window of a forward split, and none for these events. To fit on '
            "all events, train your model on them, and give its file with --option NAME.path=FILE."
        )
    return name.replace(WINDOW, train.window)
