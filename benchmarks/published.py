"""Our factors beside the figures of Ferrari Dacrema et al. on their split of CiteULike-a."""

from pathlib import Path

from benchmarks import STUDIES
from benchmarks.tables import markdown
from tests.studies import Study
from tuner.spec.study_file import parse_factor

METRICS = ["recall@50", "recall@100", "recall@300"]
PUBLISHED = [
    ({"kind": "popularity"}, [0.0040, 0.0078, 0.0258]),
    (
        {"kind": "user-knn", "similarity": "jaccard", "neighbors": 348, "shrink": 1000},
        [0.0806, 0.1207, 0.2034],
    ),
    ({"kind": "item-knn", "similarity": "jaccard", "neighbors": 612, "shrink": 93}, [0.0917, 0.1340, 0.2207]),
    ({"kind": "ease", "l2": 9.94e6}, [0.0839, 0.1253, 0.2128]),
]


def run(data: Path, work: Path) -> str:
    rows = []
    for options, published in PUBLISHED:
        factors = {"checked": parse_factor(options)}
        study = Study(STUDIES / "citeulike-a.toml", data=data / "citeulike-a", dir=work, factors=factors)
        found = study.evaluate({"checked": 1}, users="all", metrics=METRICS)
        pairs = list(zip(found.metrics.values(), published, strict=True))
        difference = max(abs(ours - theirs) for ours, theirs in pairs)
        name = ", ".join(f"{key} {value}".removeprefix("kind ") for key, value in options.items())
        rows.append(
            [
                name,
                f"{found.users:,}",
                *(f"{ours:.4f} ({theirs:.4f})" for ours, theirs in pairs),
                f"{difference:.4f}",
            ]
        )
    return markdown(
        ["Factor", "Users", *(f"{metric} (published)" for metric in METRICS), "Largest difference"], rows
    )
