"""What false times and holes cost: a seeded log's score on its future, clean and with each fault.

Each log is used as a user would: propose a study, run it, and make lists with the recommended weights.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tuner
from benchmarks.future import K, ndcg
from benchmarks.tables import markdown

DAY = 86_400
START, DAYS, FUTURE_DAYS = 1_709_251_200, 60, 7  # from 1 March 2024
END = START + DAYS * DAY
SEEDS = (0, 1)

Fault = Callable[[pd.DataFrame], pd.DataFrame]


def trending_log(seed: int, users: int = 2000, items: int = 200, rows_a_day: int = 500) -> pd.DataFrame:
    """Columns user, item and time. Each item is in fashion for some weeks, and there are four tastes."""
    random = np.random.default_rng(seed)
    days = np.sort(random.uniform(0, DAYS + FUTURE_DAYS, rows_a_day * (DAYS + FUTURE_DAYS)))
    user = random.integers(users, size=len(days))
    peak, appeal = random.uniform(-10, DAYS + 15, items), random.lognormal(0, 0.7, items)
    liking = appeal * np.exp(-0.5 * ((days[:, None] - peak) / 7) ** 2)
    liking *= np.where(user[:, None] % 4 == np.arange(items) % 4, 4, 1)
    item = (liking / random.exponential(size=liking.shape)).argmax(axis=1)
    log = pd.DataFrame({"user": user, "item": item, "time": START + (days * DAY).astype(int)})
    log = log.assign(user="u" + log.user.astype(str), item="i" + log.item.astype(str))
    return log.drop_duplicates(["user", "item"], ignore_index=True)


def strays(log: pd.DataFrame, days: Iterable[float]) -> pd.DataFrame:
    """Adds one of the log's first rows again for each number of days after its end."""
    times = [END + int(ahead * DAY) for ahead in days]
    return pd.concat([log, log[: len(times)].assign(time=times)])


def wrong_clocks(log: pd.DataFrame, users: int, days: float) -> pd.DataFrame:
    wrong = log.user.isin(log.user.unique()[:users])
    return log.assign(time=log.time + wrong * int(days * DAY))


def placeholder(log: pd.DataFrame, share: float, time: int) -> pd.DataFrame:
    lost = np.random.default_rng(0).random(len(log)) < share
    return log.assign(time=log.time.where(~lost, time))


def imported(log: pd.DataFrame, share: float, day: float, seconds: int) -> pd.DataFrame:
    """The log's oldest rows get the time of their import, which ends `day` days after its start."""
    times, count = log.time.to_numpy().copy(), int(share * len(log))
    times[:count] = START + int(day * DAY) - np.random.default_rng(0).integers(seconds, size=count)
    return log.assign(time=times)


def hole(log: pd.DataFrame, days: float, days_after: float) -> pd.DataFrame:
    """Moves all but the last days back, so that the log loses no row."""
    return log.assign(time=log.time - (log.time < END - days_after * DAY) * int(days * DAY))


def lost_days(log: pd.DataFrame, days: float, days_after: float) -> pd.DataFrame:
    stop = END - days_after * DAY
    return log[~log.time.between(stop - days * DAY, stop)]


FAULTS: dict[str, Fault] = {
    "A row 1 day ahead": partial(strays, days=[1]),
    "A row 14 days ahead": partial(strays, days=[14]),
    "A row 60 days ahead": partial(strays, days=[60]),
    "Rows 3 days to 75 years ahead": partial(strays, days=[3, 9, 30, 400, 27_000]),
    "One user's clock 30 days ahead": partial(wrong_clocks, users=1, days=30),
    "2% of the users' clocks a year ahead": partial(wrong_clocks, users=40, days=365),
    "1% of the rows in 1970": partial(placeholder, share=0.01, time=0),
    "The oldest 30% in 1970": partial(imported, share=0.3, day=-START / DAY, seconds=1),
    "1% of the rows in 2099": partial(placeholder, share=0.01, time=4_102_358_400),
    "The oldest 30% in 2099": partial(imported, share=0.3, day=27_500, seconds=1),
    "40% imported in a second, at the start": partial(imported, share=0.4, day=24, seconds=1),
    "5% imported in a second, in the tuning window": partial(imported, share=0.05, day=50, seconds=1),
    "40% imported in 10 minutes, in the test window": partial(imported, share=0.4, day=57, seconds=600),
    "5% imported in 10 minutes, at the very end": partial(imported, share=0.05, day=DAYS, seconds=600),
    "40% imported in a second, at the very end": partial(imported, share=0.4, day=DAYS, seconds=1),
    "40% imported in 3 hours, at the very end": partial(imported, share=0.4, day=DAYS, seconds=10_800),
    "A pause of 42 days, 3 days before the end": partial(hole, days=42, days_after=3),
    "A pause of a year, 10 days before the end": partial(hole, days=365, days_after=10),
    # These lose recent events or their times, which no rule can bring back.
    "30% of the rows in 1970, at random": partial(placeholder, share=0.3, time=0),
    "7 days lost, 7 days before the end": partial(lost_days, days=7, days_after=7),
    "21 days lost, 5 days before the end": partial(lost_days, days=21, days_after=5),
}


def tuned_study(past: pd.DataFrame, weights: Path) -> tuner.Study:
    """Runs what is proposed for the events, and exports its weights to that file."""
    study = tuner.Study.propose(past, dir=weights.with_suffix(""))
    study.run(workers=1)
    study.export(weights)
    return study


def future_score(study: tuner.Study, weights: Path, log: pd.DataFrame) -> float:
    """The NDCG of the known users' lists, on the events of the whole, clean log from `END` on."""
    past, future = log[log.time < END], log[log.time >= END]
    answers = future[future.user.isin(past.user)].groupby("user").item.agg(set).to_dict()
    lists = study.recommend(weights, users=list(answers), k=K)
    return float(ndcg(lists.groupby("user").item.agg(list).to_dict(), answers).mean())


def run(data: Path, work: Path) -> str:
    faults: dict[str, Fault] = {"None": lambda log: log} | FAULTS
    scores = np.empty((len(faults), len(SEEDS), 2))  # with the log's own weights, and with the clean log's
    for column, seed in enumerate(SEEDS):
        log = trending_log(seed)
        for row, fault in enumerate(faults.values()):
            own, of_clean = (work / f"{seed}-{n}.json" for n in (row, 0))
            study = tuned_study(fault(log[log.time < END]), own)
            scores[row, column] = [future_score(study, weights, log) for weights in (own, of_clean)]
    clean, rows = scores[0, :, 0], []
    for name, (own, borrowed) in zip(faults, scores.transpose(0, 2, 1), strict=True):
        shares = own.mean() / clean.mean(), (own / clean).min(), borrowed.mean() / clean.mean()
        rows.append([name, f"{own.mean():.3f}", *(f"{share - 1:+.1%}" for share in shares)])
    return markdown(["Fault", f"NDCG@{K}", "Change", "Worst seed", "With the clean log's weights"], rows)
