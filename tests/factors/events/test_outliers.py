import numpy as np
import pytest

from factors.events.outliers import find_outliers
from factors.events.splitting import split_log
from factors.events.training import whole_log
from tests.studies import dated_events, made_up_events


@pytest.mark.parametrize("dated", [False, True])
def test_a_crawler_is_named_and_changes_nothing_unless_it_is_kept(read, dated):
    rows = [row[:3] for row in dated_events(items=300)] if dated else made_up_events()
    rows, first = [("user", "item", "time"), *rows], min(time for *_, time in rows)
    crawled = rows + [("bot", item, first) for item in {"/robots.txt", *(row[1] for row in rows[1:])}]
    (clean, _), (split, summary) = (
        split_log(read(events, split={"window": "7d"} if dated else {})) for events in (rows, crawled)
    )
    assert split.fingerprint == clean.fingerprint and list(summary.outliers) == ["bot"]
    assert whole_log(read(crawled)).fingerprint == whole_log(read(rows)).fingerprint
    assert any('"bot"' in line and "events.keep_outliers" in line for line in summary.lines())
    kept, _ = split_log(read(crawled, options={"keep_outliers": True}))
    assert "bot" in kept.tune[0].train.user_ids


@pytest.mark.parametrize("seed", range(20))
def test_a_long_tail_is_spared_and_several_crawlers_are_not(seed):
    lengths = np.ceil(np.random.default_rng(seed).lognormal(2.5, 1.2, 20_000)).astype(int)
    assert not find_outliers(lengths, 20_000).any()
    assert find_outliers(np.append(lengths, [20_000, 19_000, 16_000]), 20_000).nonzero()[0].tolist() == [
        20_000,
        20_001,
        20_002,
    ]
