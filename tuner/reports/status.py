"""How far the searches of ranges and of combinations have come."""

from collections.abc import Sequence
from typing import Any

from tuner.reports.report import REPORT_FORMAT
from tuner.search.plan import plan
from tuner.search.ranges.standings import RangeSearch
from tuner.search.standings import Standings


def status_of(standings: Standings, ranges: Sequence[RangeSearch]) -> dict[str, Any]:
    file, own_bests = standings.file, standings.own_bests()
    ranked = {standing.combination: standing for standing in standings.ranked(own_bests)}
    finished = standings.finished(own_bests)
    planned = plan(file, finished).combinations
    entries = []
    for combination in sorted({*planned, *ranked}, key=lambda c: (len(c), c)):
        standing = ranked.get(combination)
        unfinished = "set aside" if combination not in planned else "started" if standing else "waiting"
        entries.append(
            {
                "factors": list(combination),
                "state": "finished" if combination in finished else unfinished,
                "trials": standing.searched.n_trials if standing else 0,
                "tune": standing.score if standing else None,
            }
        )
    return {
        "format": REPORT_FORMAT,
        "study": file.name,
        "metric": str(file.tuned_metric),
        "trials": sum(standing.searched.n_trials for standing in ranked.values()),
        "finished": set(planned) <= finished.keys() and all(search.is_finished for search in ranges),
        "ranges": [search.as_json() for search in ranges],
        "combinations": entries,
    }
