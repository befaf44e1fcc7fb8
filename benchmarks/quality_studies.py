"""The studies of the quality benchmarks, which hold out each user's last items and are tuned for NDCG@10."""

from pathlib import Path

from benchmarks import STUDIES
from tests.studies import Study

LAST_SPLIT = Path(__file__).parent / "last-split"  # It has the dated studies, with the `last` split.
DATA_SETS = ["amazon-beauty", "amazon-sports", "online-retail", "movietweetings"]


def open_study(name: str, data: Path, work: Path) -> Study:
    path = next(path for folder in (LAST_SPLIT, STUDIES) if (path := folder / f"{name}.toml").exists())
    study = Study(path, data=data / name, dir=work)
    study.file = study.file.model_copy(update={"metric": "ndcg@10"})
    return study
