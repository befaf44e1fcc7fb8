"""Notices factors that know the held-out items: outside models trained on them, and attributes set later.

A high score alone proves little. A small model that saw the answers may still trail user-kNN, and an honest
attribute may beat it. So each check compares a factor with something that an honest one would match.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from factors.data import Attribute, Floats, Indices, Mask, Side, Training
from factors.factor import MISSING, Factor
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.folds import UNKNOWN_ITEM, Phase
from factors.kinds.baselines import TRENDING, simple_factors
from factors.kinds.popularity import Popularity
from factors.kinds.scores import OutsideScores
from factors.tables.names import places_of
from tuner.evaluation.favourites import favourite_evidence
from tuner.evaluation.intervals import Sample
from tuner.execution.workers import Workers
from tuner.ranking.rows import Rows, score_block
from tuner.store.building import for_workers
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Shard, Store
from tuner.store.tasks import Fit, Task, run_tasks

SAMPLED_REQUESTS = 1000
MOST_SAMPLED_FOLDS = 12  # Each costs a fit of every method of comparison.
MOST_TIMES_BETTER = 2  # than every method of comparison
# A lift is how much higher than popularity a factor ranks some items, in mean log rank.
LEAST_LIFT = 0.5  # a smaller one shows nothing
MOST_LIFT_RATIO = 0.75  # held-out over own. Honest ALS models measured up to 0.43, and leaky ones from 0.96
ESTABLISHED_USERS = 5  # an item with this many training users is one that user-kNN can learn about

_Scorer = Callable[[list[Shard]], Iterator[list[Rows]]]  # gives each variant's scores for one fold's shards


class Places(NamedTuple):
    """Where one variant ranks items, among those that are new to the user. Each has the shape (requests,)."""

    held_reciprocal: Floats  # the mean reciprocal rank of the request's held-out items
    held_log: Floats  # their mean log rank
    own_log: Floats  # the mean log rank that the items in its history would have
    users: Floats  # a number that it shares with the same user's other requests

    def surely_positive(self, values: Floats) -> bool:
        """Whether the 95% interval of the mean of a value for each request lies above 0."""
        return len(values) > 1 and Sample(values, self.users.astype(np.int64)).interval.low > 0


def outside_score_warnings(store: Store, factors: KeyedFactors, workers: Workers) -> list[str]:
    """One warning for each source of outside scores that seems to have been trained on held-out items."""
    warnings: dict[tuple[str, str], str] = {}
    training_files = {"tune": "train.csv", "test": "test-train.csv"}
    for probe in _probes(store, workers):
        for name, keyed in factors.items():
            if not isinstance(keyed.factor, OutsideScores):
                continue
            sources = keyed.factor.sources(testing=probe.phase == "test")
            for source, places in zip(sources, probe.places(keyed), strict=True):
                if (name, source) not in warnings and (evidence := _saw_the_answers(places, probe)):
                    warnings[name, source] = (
                        f'Warning: "{name}" ({source}) ranks held-out items suspiciously well: {evidence}. '
                        "If it was trained on them, every score with it is too high. Train it on "
                        f"{training_files[probe.phase]} from `tuner split`."
                    )
    return list(warnings.values())


def attribute_leaks(
    store: Store,
    factors: KeyedFactors,
    all_events: Callable[[], Training],
    trusted: dict[Side, Sequence[str]],
    workers: Workers,
) -> dict[str, str]:
    """The factors whose attributes seem to have been set after the held-out events, each with the reason.

    Trusted attributes are not checked. `all_events` is called only if a factor reads an attribute of users.
    """
    leaks: dict[str, str] = {}
    all_events = cache(all_events)

    def find_evidence(side: Side, factor: KeyedFactor, attributes: list[str], probe: _Probe) -> Iterator[str]:
        if side == "item":
            yield from _item_attribute_evidence(factor, probe)
            return
        if probe.phase == "tune":
            for attribute in attributes:
                yield from favourite_evidence(attribute, store.folds.tune[0].train, all_events())
        yield from _user_attribute_evidence(factor, attributes, probe)

    for probe in _probes(store, workers):
        for name, keyed in factors.items():
            for side in trusted:
                used = _attributes_used(keyed, probe.train, side)
                doubted = [attribute for attribute in used if not places_of(attribute, list(trusted[side]))]
                if name in leaks or not doubted:
                    continue
                if evidence := next(find_evidence(side, keyed, doubted, probe), None):
                    listed = ", ".join(f'"{attribute}"' for attribute in doubted)
                    leaks[name] = (
                        f'"{name}" is left out, because {listed} in [{side}s] seems to know the held-out '
                        f"events: {evidence}. Give each {side}'s value as it was before those events. If it "
                        f"already is, set {side}s.trusted = [{listed}]."
                    )
    return leaks


@dataclass(frozen=True)
class _Probe:
    """Some requests from a phase's last folds. Their `Places` are kept in the store once computed."""

    store: Store
    workers: Workers
    phase: Phase
    least_users: int = 0  # items with fewer training users are not judged

    @property
    def train(self) -> Training:
        """The last fold's."""
        return self.store.folds.of(self.phase)[-1].train

    def places(self, factor: KeyedFactor, *, swapped: bool = False) -> list[Places]:
        """One for each variant. If `swapped`, each user gets the scores of another."""
        (factor,) = for_workers(self.store, {"": factor}, self.phase).values()
        scorer = partial(_swapped_scores if swapped else _own_scores, self.store, factor)
        groups = [group for group, _ in factor.fit_groups] if factor.factor else []
        return self._kept(factor, ["swapped", swapped], scorer, groups)

    def places_if_guessed(self, factor: KeyedFactor, attributes: Sequence[str]) -> list[Places]:
        """Those of a factor that is fitted with the sampled users' attributes guessed from their history."""
        scorer = partial(_scores_if_guessed, self.store, factor, attributes)
        return self._kept(factor, ["guessed", *attributes], scorer)

    def places_of_method(self, method: Factor) -> list[Places]:
        return self.places(KeyedFactor.of(method, self.store.folds))

    def simple_methods(self) -> Iterator[Places]:
        """Those of any log, with popularity first. Each is fitted only when it is asked for."""
        for method in simple_factors(self.train.histories):
            yield from self.places_of_method(method)

    def trending(self) -> Iterator[Places]:
        """Trending items, which are hard to beat where the future is held out."""
        if self.store.folds.refits_for_test and self.train.histories.elapsed is not None:
            yield from self.places_of_method(TRENDING)

    def all_methods(self) -> Iterator[Places]:
        yield from self.simple_methods()
        yield from self.trending()

    def unpersonalised_methods(self) -> Iterator[Places]:
        yield from self.places_of_method(Popularity())
        yield from self.trending()

    @cached_property
    def _shards(self) -> list[Shard]:
        """The latest, as many as hold enough requests. One user alone has nobody to swap scores with."""
        folds, shards, n_requests = self.store.folds.numbers(self.phase)[-MOST_SAMPLED_FOLDS:], [], 0
        for shard in sorted(self.store.shards(self.phase), key=attrgetter("fold"), reverse=True):
            if (
                shard.fold in folds
                and n_requests < SAMPLED_REQUESTS
                and np.ptp(_users(self.store, shard)) > 0
            ):
                shards.append(shard)
                n_requests += len(shard.in_fold)
        return shards

    def _kept(
        self, factor: KeyedFactor, how: list[object], scorer: _Scorer, groups: Sequence[KeyedFactor] = ()
    ) -> list[Places]:
        """Recalls the places, or has a task find those of each fold. `groups` are the fits that it needs."""
        sample = [(factor.keys[shard.fold], shard.fold, shard.in_fold.start) for shard in self._shards]
        key = "places-" + fingerprint(sample, self.least_users, how)
        places = self.store.recall(key)
        if places is None:
            tasks = [
                Task(
                    partial(_places_in_fold, self.store, list(shards), scorer, self.least_users),
                    [Fit(group, fold) for group in groups],
                )
                for fold, shards in groupby(self._shards, attrgetter("fold"))
            ]
            found = list(chain.from_iterable(run_tasks(self.store, tasks, self.workers)))
            places = np.reshape(found, (-1, factor.n_variants, len(Places._fields))).transpose(1, 2, 0)
            self.store.remember(key, places)
        return [Places(*variant) for variant in places]


def _probes(store: Store, workers: Workers) -> list[_Probe]:
    """The test users are looked at only where they have training events of their own."""
    if store.folds.refits_for_test:
        return [_Probe(store, workers, "tune"), _Probe(store, workers, "test")]
    return [_Probe(store, workers, "tune")]


def _users(store: Store, shard: Shard) -> Indices:
    return store.folds.all[shard.fold].answers.users[shard.in_fold.start : shard.in_fold.stop]


def _own_scores(store: Store, factor: KeyedFactor, shards: list[Shard]) -> Iterator[list[Rows]]:
    return (store.rows(factor, shard) for shard in shards)


def _swapped_scores(store: Store, factor: KeyedFactor, shards: list[Shard]) -> Iterator[list[Rows]]:
    for shard in shards:
        users = _users(store, shard)  # They ascend, so a user's requests follow one another.
        yield [
            rows.only(users.searchsorted(users, "right") % len(users)) for rows in store.rows(factor, shard)
        ]


def _scores_if_guessed(
    store: Store, factor: KeyedFactor, attributes: Sequence[str], shards: list[Shard]
) -> Iterator[list[Rows]]:
    assert factor.factor is not None
    train, histories = store.folds.all[shards[0].fold].train, [store.requests(s).histories for s in shards]
    users = np.concatenate([of_shard.users for of_shard in histories])
    users = np.unique(users[users >= 0])
    guesses = {name: _guessed(train.user_attributes[name], train, users) for name in attributes}
    fitted = FittedFactor.fit(factor.factor, replace(train, user_attributes=train.user_attributes | guesses))
    return (score_block(fitted, of_shard) for of_shard in histories)


def _places_in_fold(
    store: Store, shards: list[Shard], scorer: _Scorer, least_users: int
) -> list[list[list[float]]]:
    """For each request with a history and a new held-out item to judge: (variants, 4) values."""
    fold, found = store.folds.all[shards[0].fold], []
    allowed = fold.train.allowed
    judged = allowed & (np.bincount(fold.train.histories.pair_items, minlength=len(allowed)) >= least_users)
    for shard, variants in zip(shards, scorer(shards), strict=True):
        histories = store.requests(shard).histories
        for row, request in enumerate(shard.in_fold):
            own = histories.items_of(row)
            is_new = allowed.copy()
            is_new[own] = False
            held = np.setdiff1d(fold.answers.of(request), [UNKNOWN_ITEM, *own])
            own, held = own[judged[own]], held[judged[held]]
            if len(own) and len(held):
                user = float(fold.answers.users[request])
                found.append([[*_mean_places(rows, row, is_new, own, held), user] for rows in variants])
    return found


def _saw_the_answers(model: Places, probe: _Probe) -> str | None:
    """An honest model ranks its training items far above the held-out ones. One that saw both doesn't."""
    if evidence := _far_too_good(model, probe.all_methods(), "simple methods"):
        return evidence
    simple = list(probe.simple_methods())
    own_lift, held_lift = _lifts(model, simple[0])
    if (
        model.surely_positive(held_lift - MOST_LIFT_RATIO * own_lift)
        and own_lift.mean() > LEAST_LIFT
        and all(method.held_log.mean() > model.held_log.mean() for method in simple)
    ):
        held, own = np.exp(model.held_log.mean()), np.exp(model.own_log.mean())
        return f"typically at place {held:,.0f}, much like the users' training items, at {own:,.0f}"
    return None


def _user_attribute_evidence(factor: KeyedFactor, attributes: list[str], probe: _Probe) -> Iterator[str]:
    """What honestly shapes a user's choices has shaped the earlier ones too, so the history gives it away."""
    probe = replace(probe, least_users=ESTABLISHED_USERS)

    def with_guess(variant: int) -> Iterator[Places]:
        yield from probe.all_methods()
        yield probe.places_if_guessed(factor, attributes)[variant]

    for variant, places in enumerate(probe.places(factor)):
        if evidence := _far_too_good(places, with_guess(variant), "methods that see only the history"):
            yield evidence
    (popularity,) = probe.places_of_method(Popularity())
    for attribute in attributes:
        (by_group,) = probe.places_of_method(Popularity(by=attribute))
        own_lift, held_lift = _lifts(by_group, popularity)
        if (
            by_group.surely_positive(held_lift - MOST_TIMES_BETTER * own_lift)
            and held_lift.mean() > LEAST_LIFT
        ):
            yield (
                f"it moves them {np.exp(held_lift.mean()):.1f} times as near the top of the list, and the "
                f"users' earlier items only {np.exp(own_lift.mean()):.1f} times"
            )


def _item_attribute_evidence(factor: KeyedFactor, probe: _Probe) -> Iterator[str]:
    """An honest attribute may lead by far on rare items, by matching them to the user. It does no more."""
    established = replace(probe, least_users=ESTABLISHED_USERS)
    for places in established.places(factor):
        if evidence := _far_too_good(places, established.all_methods(), "simple methods"):
            yield f"on items with {ESTABLISHED_USERS} users or more, {evidence}"
    for places in probe.places(factor, swapped=True):
        if evidence := _far_too_good(places, probe.unpersonalised_methods(), "the most popular items"):
            yield f"even with another user's history, {evidence}"


def _attributes_used(keyed: KeyedFactor, train: Training, side: Side) -> list[str]:
    """A factor lists the codes of the attributes that it reads among its `inputs`."""
    attributes = train.user_attributes if side == "user" else train.item_attributes
    if keyed.factor is None or keyed.is_external or not attributes:
        return []
    inputs = keyed.factor.inputs(train)
    return [name for name, found in attributes.items() if any(part is found.codes for part in inputs)]


def _guessed(attribute: Attribute, train: Training, users: Indices) -> Attribute:
    """Gives each of the `users` the value that is most overrepresented among their items' other users."""
    groups, n_users = attribute.codes + 1, len(attribute.codes)  # group 0 is unknown
    members = csr_array((np.ones(n_users), (np.arange(n_users), groups)))  # (users, groups)
    counts = csr_array(train.matrix.T @ members)  # (items, groups)
    n_others = counts.sum(axis=1) - 1
    usual_share = counts.sum(axis=0) / counts.sum()
    # Each of a user's items has one vote, which its other users share.
    voters = csr_array(train.matrix[users] @ diags_array((n_others > 0) / np.maximum(n_others, 1)))
    codes = attribute.codes.copy()
    for row, user in enumerate(users):
        weights = voters[[row]]
        votes = (weights @ counts).toarray()[0] - weights.count_nonzero() * usual_share
        votes[groups[user]] -= weights.sum()
        codes[user] = votes.argmax() - 1
    return Attribute(codes, attribute.values)


def _far_too_good(factor: Places, methods: Iterator[Places], what_they_are: str) -> str | None:
    best = 0.0
    for method in methods:
        if not factor.surely_positive(factor.held_reciprocal - MOST_TIMES_BETTER * method.held_reciprocal):
            return None
        best = max(best, method.held_reciprocal.mean())
    reached = factor.held_reciprocal.mean()
    return f"its mean reciprocal rank is {reached:.3f}, and {what_they_are} reach {best:.3f}"


def _lifts(factor: Places, popularity: Places) -> tuple[Floats, Floats]:
    """Each request's lift of the items in its history, and of its held-out items."""
    return popularity.own_log - factor.own_log, popularity.held_log - factor.held_log


def _mean_places(rows: Rows, row: int, is_new: Mask, own: Indices, held: Indices) -> list[float]:
    """One request's first three values of `Places`."""
    scores, (values, items, _) = np.full(len(is_new), MISSING), rows.row(row)
    scores[items if len(items) else slice(len(values))] = values
    others = np.sort(scores[is_new])

    def ranks(items: Indices) -> Floats:
        """Equal scores share their middle rank."""
        below, up_to = (others.searchsorted(scores[items], side) for side in ("left", "right"))
        return np.maximum(len(others) - (below + up_to - 1) / 2, 1)

    held_ranks = ranks(held)
    return [(1 / held_ranks).mean(), np.log(held_ranks).mean(), np.log(ranks(own)).mean()]
