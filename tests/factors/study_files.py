"""Reading a study file with `factors` alone."""

import tomllib
from pathlib import Path

from factors.events.log import read_log
from factors.events.options import DataOptions
from factors.events.splitting import split_log
from factors.events.training import outliers_among
from factors.kinds import KINDS

STUDIES = Path(__file__).parents[2] / "studies"


def read_study(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def checked_split(path, folder, **split_changes):
    study = read_study(path)
    study["split"] |= split_changes
    options = DataOptions(**{key: study[key] for key in DataOptions.model_fields if key in study})
    factors = [KINDS[definition["kind"]](**definition) for definition in study["factors"].values()]
    log = read_log(options, folder, [e for factor in factors for e in factor.expressions()])
    folds, summary = split_log(log)
    assert not summary.outliers and not outliers_among(log, log.users >= 0).any(), "heavy users are real"
    for factor in factors:
        factor.check(folds.tune[0].train)
    return folds
