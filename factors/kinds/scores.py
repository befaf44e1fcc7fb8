"""The `scores` factor."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from factors.data import Training
from factors.factor import Factor, Fitted, Scores
from factors.fingerprint import fingerprint
from factors.histories import Histories
from factors.kinds.outside.function import ScoreFunction, call_function
from factors.kinds.outside.matching import Model
from factors.options import OneOrMore
from factors.tables.options import FileForm, Text

# Each file's latest reading, with a stamp of all that went into it, so that a big file is read once.
_readings: dict[Path, tuple[str, Model]] = {}


class OutsideScores(Factor, FileForm):
    """What the user's own model says: a long table, NumPy arrays with ID lists, or a Python function."""

    kind: Literal["scores"] = "scores"
    path: OneOrMore[Text] = ()
    user: Text = "user"  # a table's columns
    item: Text = "item"
    score: Text = "score"
    user_ids: Text | None = None  # files of one ID a line, for arrays that don't hold their own
    item_ids: Text | None = None
    function: ScoreFunction | None = Field(default=None, exclude=True)
    version: str | None = None  # changing it starts afresh

    searched = ("path",)
    revision = 1
    external = True
    source_options = ("path", "function", "user_ids", "item_ids")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == (self.function is not None):
            raise ValueError("set path to a file of scores or, in Python, give a function; one of the two.")
        return self

    def with_options(self, options: Mapping[str, Any]) -> Self:
        return super().with_options({"function": None, **options} if "path" in options else options)

    def check(self, train: Training) -> None:
        self._models(train)

    def inputs(self, train: Training) -> Sequence[object]:
        return [model.fingerprint for model in self._models(train)]

    def notes(self, train: Training) -> list[str]:
        """One line for each file, on how many of the log's users and items it scores."""
        return [model.summary for model in self._models(train)]

    def sees_every_event(self) -> bool:
        return False

    def files(self) -> list[str]:
        return [name for name in (*self.path, self.user_ids, self.item_ids) if name]

    def redefined(self, exported: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        if "path" in exported:
            return super().redefined(exported, options)
        # A file can't hold a function, so the scores are the study's, scaled as they were when tuned.
        return self.with_options(
            {key: exported[key] for key in ("floor", "scale") if key in exported} | dict(options)
        )

    def fit(self, train: Training) -> Fitted:
        return {"models": self._models(train)}

    def score_users(self, fitted: Fitted, histories: Histories) -> list[Scores]:
        return [model.score(histories.users) for model in fitted["models"]]

    def _models(self, train: Training) -> list[Model]:
        if self.function is not None:
            return [call_function(self.function, train)]
        return [self._read_once(name, train) for name in self.path]

    def _read_once(self, name: str, train: Training) -> Model:
        stamp = fingerprint(
            [_file_stamp(train.folder / file) for file in (name, self.user_ids, self.item_ids) if file],
            self.model_dump(exclude={"path", "floor", "scale"}),
            [name, train.user_ids, train.item_ids, train.fold_item_case],
        )
        path = (train.folder / name).absolute()
        if path not in _readings or _readings[path][0] != stamp:
            _readings[path] = stamp, self._read(name, train)
        return _readings[path][1]

    def _read(self, name: str, train: Training) -> Model:
        from factors.kinds.outside.arrays import read_score_arrays
        from factors.kinds.outside.table import read_score_table

        if Path(name).suffix.lower() in (".npy", ".npz"):
            return read_score_arrays(name, {"user": self.user_ids, "item": self.item_ids}, train)
        return read_score_table(self.for_file(name), self.user, self.item, self.score, train)


def _file_stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # reading it will say what is wrong
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
