"""Trade-offs on real logs: the curve against a fine sweep, the test score lost, and the run's time."""

import shutil
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import STUDIES
from benchmarks.tables import markdown
from tests.studies import Study
from tuner.evaluation.intervals import Sample
from tuner.evaluation.list_measures import best_entries
from tuner.execution.workers import local_threads
from tuner.reports.assembling import ReportBuilder
from tuner.reports.report import Report
from tuner.reports.tradeoff import change_in_words, figure, score_change
from tuner.spec.tradeoff import TRADEOFF
from tuner.spec.weights import WeightSet, rounded

MEASURES = {"online-retail": "UnitPrice", "amazon-beauty": "coverage"}
GIVE_UPS = (0.02, 0.05, 0.1)
SWEPT_WEIGHTS = np.arange(1, 31) / 50
ROUNDS = 2


def run(data: Path, work: Path) -> str:
    times, sweeps, losses = [], [], []
    for name, measure in MEASURES.items():
        table = tomllib.loads((STUDIES / f"{name}.toml").read_text(encoding="utf-8"))

        def study(
            give_up: float | None, table: dict = table, name: str = name, measure: str = measure
        ) -> Study:
            keys = {} if give_up is None else {"tradeoff": {"maximize": measure, "give_up": give_up}}
            return Study(table | keys, data=data / name, dir=work / name)

        seconds = []
        for give_up in (None, GIVE_UPS[0]) * ROUNDS:  # The first round also compiles.
            shutil.rmtree(work / name, ignore_errors=True)
            began = time.process_time()
            report = study(give_up).run(workers=1)
            seconds.append(time.process_time() - began)
        without, with_it = min(seconds[::2]), min(seconds[1::2])
        times.append([name, f"{without:.1f} s", f"{with_it:.1f} s", f"{with_it / without:.2f}"])
        sweeps += [[name, *row] for row in against_sweeps(study(GIVE_UPS[0]), report)]
        losses += [[name, f"{give_up:.0%}", *tested(study(give_up).report())] for give_up in GIVE_UPS]
    compared = ["Points compared", "Significantly better", "Significantly worse", "Worst point, 95% interval"]
    return "\n\n".join(
        [
            markdown(["Log", "give_up", "Lost in tuning", "Test score", "Test measure", "Agrees"], losses),
            markdown(["Log", "Weight swept in", *compared], sweeps),
            markdown(["Log", "CPU time without", "With", "Ratio"], times),
        ]
    )


def tested(report: Report) -> list[str]:
    assert report.tradeoff
    score, measure = score_change(report), report.tradeoff.test_measure
    allowed = -report.tradeoff.options.give_up * score.before.mean
    return [
        f"{report.tradeoff.chosen.given_up:.1%}",
        change_in_words(score),
        f"{figure(report, measure.before.mean)} to {figure(report, measure.after.mean)}: "
        + change_in_words(measure),
        "yes" if score.difference.low <= allowed <= score.difference.high else "no",
    ]


def against_sweeps(study: Study, report: Report) -> list[list[str]]:
    """On the test requests, each point against what a sweep scores at the same value of the measure."""
    assert report.tradeoff
    shards, k, metric = study.store.shards("test"), report.tradeoff.k, report.metric
    with local_threads() as pool:
        measurer = ReportBuilder(study._workspace, pool).measurer

        def measured(weight_sets: list[WeightSet]) -> list[tuple[float, Sample]]:
            all_lists = best_entries(measurer, weight_sets, shards, k)
            measures = [study.list_measure.sample(lists, shards).mean for lists in all_lists]
            scores = [ranks.sample(metric) for ranks in measurer.ranks(weight_sets, "test")]
            return list(zip(measures, scores, strict=True))

        points, rows = measured([point.weight_set for point in report.tradeoff.points]), []
        starts = {"the plain blend": report.plain_winner, "the recommended blend": report.untraded}
        for label, start in starts.items():
            swept = measured([_with_weight(start.weight_set, weight) for weight in (0, *SWEPT_WEIGHTS)])
            leads = [
                (scores - other).interval
                for measure, scores in points[1:]
                if (other := _at_measure(swept, measure)) is not None
            ]
            worst, whole = min(leads, key=lambda lead: lead.high), report.untraded.test
            counts = [len(leads), sum(lead.low > 0 for lead in leads), sum(lead.high < 0 for lead in leads)]
            ends = f"{worst.mean / whole:+.1%} ({worst.low / whole:+.1%} to {worst.high / whole:+.1%})"
            rows.append([label, *map(str, counts), ends])
    return rows


def _with_weight(start: WeightSet, weight: float) -> WeightSet:
    weights = {name: own * (1 - weight) for name, own in start.weights.items()}
    return replace(start, weights=rounded(weights | {TRADEOFF: weight})).reduced()


def _at_measure(swept: list[tuple[float, Sample]], measure: float) -> Sample | None:
    """The scores where the sweep first has that much of the measure, between its two nearest weights."""
    enough = next((n for n, (own, _) in enumerate(swept) if own >= measure), None)
    if enough is None:
        return None
    if enough == 0:
        return swept[0][1]
    (low, below), (high, above) = swept[enough - 1 : enough + 1]
    share = (measure - low) / (high - low)
    return replace(below, values=(1 - share) * below.values + share * above.values)
