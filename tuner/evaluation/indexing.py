"""Builds the tuning requests' rank index in parts: for one worker, or in files for them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner.execution.progress import Progress
from tuner.execution.workers import Workers, raise_if_stopped
from tuner.ranking.kernel.index import RankIndex, RequestBlock, build_index
from tuner.spec.metric import Metric
from tuner.store.arrayfile import read_arrays, write_arrays
from tuner.store.building import for_workers
from tuner.store.keyed import KeyedFactors
from tuner.store.locking import temporary_folder
from tuner.store.store import Shard, ShardScores, Store
from tuner.store.tasks import Fit, Task, run_tasks

MOST_PARTS = 100  # Each part is a file that every worker maps.


@dataclass(frozen=True)
class SharedIndex:
    """Files that serve every combination of some factors."""

    n_columns: dict[str, int]  # of each factor, in the index's order
    files: tuple[Path, ...]

    def parts(self) -> list[RankIndex]:
        return [RankIndex(**read_arrays(path, path.name)[0]) for path in self.files]


def depth_of(store: Store, metric: Metric) -> int:
    """How far down a list an answer can count."""
    return min(metric.k, max(len(fold.train.allowed) for fold in store.folds.tune))


def parts_of(shards: list[Shard]) -> list[list[Shard]]:
    """The shards, in groups that are indexed together."""
    size = -(-len(shards) // MOST_PARTS)
    return [shards[start : start + size] for start in range(0, len(shards), size)]


def index_part(store: Store, factors: KeyedFactors, metric: Metric, shards: list[Shard]) -> RankIndex | None:
    def block_of(shard: Shard) -> RequestBlock:
        raise_if_stopped()
        scores = ShardScores(store, factors, shard)
        return RequestBlock(scores.requests, shard.in_phase, [scores.columns(name) for name in factors])

    return build_index(store.folds.answers("tune"), map(block_of, shards), depth_of(store, metric))


@contextmanager
def shared_index(
    store: Store, factors: KeyedFactors, metric: Metric, workers: Workers, progress: Progress
) -> Iterator[SharedIndex]:
    """Has all workers build one index in temporary files, which are deleted when the block ends."""
    factors = for_workers(store, factors, "tune")
    unstored = [group for factor in factors.values() if factor.factor for group, _ in factor.fit_groups]
    with temporary_folder(store.folder) as folder:
        tasks = [
            Task(
                partial(_write_part, store, factors, metric, shards, folder / f"index-{n}"),
                [Fit(group, shards[0].fold) for group in unstored],
            )
            for n, shards in enumerate(parts_of(store.shards("tune")))
        ]
        with progress.bar("Indexing") as show:
            files = run_tasks(store, tasks, workers, show)
        yield SharedIndex({name: f.n_columns for name, f in factors.items()}, tuple(filter(None, files)))


def _write_part(
    store: Store, factors: KeyedFactors, metric: Metric, shards: list[Shard], path: Path
) -> Path | None:
    if part := index_part(store, factors, metric, shards):
        write_arrays(path, path.name, part._asdict())
    return path if part else None
