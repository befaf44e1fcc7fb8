"""Notices factors that know the held-out items: outside models trained on them, and attributes set later.

A high score alone proves little. A small model that saw the answers may still trail user-kNN, and an honest
attribute may beat it. So each check compares a factor with something that an honest one would match.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from factors.data import Attribute, Indices, Mask, Side, Training
from factors.factor import MISSING, Factor
from factors.fingerprint import fingerprint
from factors.fitting import FittedFactor
from factors.folds import UNKNOWN_ITEM, Fold, Phase
from factors.kinds.baselines import TRENDING, simple_factors
from factors.kinds.popularity import Popularity
from factors.kinds.scores import OutsideScores
from factors.tables.coding import look_up, positions
from factors.tables.names import places_of
from tuner.evaluation.intervals import Sample
from tuner.ranking.rows import Rows, score_block
from tuner.ranking.sums import Floats
from tuner.store.keyed import KeyedFactor, KeyedFactors
from tuner.store.store import Shard, Store

SAMPLED_REQUESTS = 1000
MOST_TIMES_BETTER = 2  # than every method of comparison
# A lift is how much higher than popularity a factor ranks some items, in mean log rank.
LEAST_LIFT = 0.5  # a smaller one shows nothing
MOST_LIFT_RATIO = 0.75  # held-out over own. Honest ALS models measured up to 0.43, and leaky ones from 0.96
ESTABLISHED_USERS = 5  # an item with this many training users is one that user-kNN can learn about
LEAST_USERS_TO_JUDGE = 20


class Places(NamedTuple):
    """Where one variant ranks items, among those that are new to the user. Each has the shape (users,)."""

    held_reciprocal: Floats  # the mean reciprocal rank of the user's held-out items
    held_log: Floats  # their mean log rank
    own_log: Floats  # the mean log rank that the user's training items would have


def outside_score_warnings(store: Store, factors: KeyedFactors) -> list[str]:
    """One warning for each source of outside scores that seems to have been trained on held-out items."""
    warnings: dict[tuple[str, str], str] = {}
    training_files = {"tune": "train.csv", "test": "test-train.csv"}
    for probe in _probes(store):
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
    store: Store, factors: KeyedFactors, trusted_of_users: Sequence[str], trusted_of_items: Sequence[str]
) -> dict[str, str]:
    """The factors whose attributes seem to have been set after the held-out events, each with the reason.

    Trusted attributes are not checked.
    """
    leaks: dict[str, str] = {}
    trusted: dict[Side, Sequence[str]] = {"user": trusted_of_users, "item": trusted_of_items}
    checks = {"user": _user_attribute_evidence, "item": _item_attribute_evidence}
    for probe in _probes(store):
        for name, keyed in factors.items():
            for side in trusted:
                used = _attributes_used(keyed, probe.fold.train, side)
                doubted = [attribute for attribute in used if not places_of(attribute, list(trusted[side]))]
                if name in leaks or not doubted:
                    continue
                if evidence := next(checks[side](keyed, doubted, probe), None):
                    listed = ", ".join(f'"{attribute}"' for attribute in doubted)
                    leaks[name] = (
                        f'"{name}" is left out, because {listed} in [{side}s] seems to know the held-out '
                        f"events: {evidence}. Give each {side}'s value as it was before those events. If it "
                        f"already is, set {side}s.trusted = [{listed}]."
                    )
    return leaks


@dataclass(frozen=True)
class _Probe:
    """The first requests of a phase's last fold. Their `Places` are kept in the store once computed."""

    store: Store
    phase: Phase
    least_users: int = 0  # items with fewer training users are not judged

    @property
    def number(self) -> int:
        return self.store.folds.numbers(self.phase)[-1]

    @property
    def fold(self) -> Fold:
        return self.store.folds.all[self.number]

    def places(self, factor: KeyedFactor, *, swapped: bool = False) -> list[Places]:
        """One for each variant. If `swapped`, each user gets the scores of another."""

        def score(shard: Shard) -> list[Rows]:
            variants = self.store.rows(factor, shard)
            if not swapped:
                return variants
            return [rows.only(np.roll(np.arange(len(rows.starts)), 1)) for rows in variants]

        return self._kept(factor, ["swapped", swapped], score)

    def places_if_guessed(self, factor: KeyedFactor, attributes: Sequence[str]) -> list[Places]:
        """Those of a factor that is fitted with the sampled users' attributes guessed from their history."""
        train, fitted = self.fold.train, list[FittedFactor]()

        def score(shard: Shard) -> list[Rows]:
            assert factor.factor is not None
            if not fitted:
                users = np.concatenate([self.store.requests(s).histories.users for s in self._shards])
                users = np.unique(users[users >= 0])
                guesses = {name: _guessed(train.user_attributes[name], train, users) for name in attributes}
                changed = replace(train, user_attributes=train.user_attributes | guesses)
                fitted.append(FittedFactor.fit(factor.factor, changed))
            return score_block(fitted[0], self.store.requests(shard).histories)

        return self._kept(factor, ["guessed", *attributes], score)

    def places_of_method(self, method: Factor) -> list[Places]:
        return self.places(KeyedFactor.of(method, self.store.folds))

    def simple_methods(self) -> Iterator[Places]:
        """Those of any log, with popularity first. Each is fitted only when it is asked for."""
        for method in simple_factors(self.fold.train.histories):
            yield from self.places_of_method(method)

    def trending(self) -> Iterator[Places]:
        """Trending items, which are hard to beat where the future is held out."""
        if self.store.folds.refits_for_test and self.fold.train.histories.elapsed is not None:
            yield from self.places_of_method(TRENDING)

    def all_methods(self) -> Iterator[Places]:
        yield from self.simple_methods()
        yield from self.trending()

    def unpersonalised_methods(self) -> Iterator[Places]:
        yield from self.places_of_method(Popularity())
        yield from self.trending()

    @property
    def _shards(self) -> list[Shard]:
        shards = self.store.shards(self.phase)
        return [s for s in shards if s.fold == self.number and s.in_fold.start < SAMPLED_REQUESTS]

    @cached_property
    def _judged(self) -> Mask:
        train = self.fold.train
        n_users = np.bincount(train.matrix.indices, minlength=len(train.allowed))
        return train.allowed & (n_users >= self.least_users)

    def _kept(
        self, factor: KeyedFactor, how: list[object], score: Callable[[Shard], list[Rows]]
    ) -> list[Places]:
        key = "places-" + fingerprint(
            factor.keys[self.number], self.phase, SAMPLED_REQUESTS, self.least_users, how
        )
        places = self.store.recall(key)
        if places is None:
            by_user = [user for shard in self._shards for user in self._of_shard(shard, score(shard))]
            places = np.reshape(by_user, (-1, factor.n_variants, len(Places._fields))).transpose(1, 2, 0)
            self.store.remember(key, places)
            if not factor.is_costly:
                self.store.forget_fit(factor, self.number)
        return [Places(*variant) for variant in places]

    def _of_shard(self, shard: Shard, variants: list[Rows]) -> Iterator[list[list[float]]]:
        """For each user with a training item and a new held-out item to judge: (variants, 3) values."""
        histories, train = self.store.requests(shard).histories, self.fold.train
        for row, request in enumerate(shard.in_fold):
            own = histories.items_of(row)
            is_new = train.allowed.copy()
            is_new[own] = False
            held = np.setdiff1d(self.fold.answers.of(request), [UNKNOWN_ITEM, *own])
            own, held = own[self._judged[own]], held[self._judged[held]]
            if len(own) and len(held):
                yield [_user_places(rows, row, is_new, own, held) for rows in variants]


def _probes(store: Store) -> list[_Probe]:
    """The test users are looked at only where they have training events of their own."""
    if store.folds.refits_for_test:
        return [_Probe(store, "tune"), _Probe(store, "test")]
    return [_Probe(store, "tune")]


def _saw_the_answers(model: Places, probe: _Probe) -> str | None:
    """An honest model ranks its training items far above the held-out ones. One that saw both doesn't."""
    if evidence := _far_too_good(model, probe.all_methods(), "simple methods"):
        return evidence
    simple = list(probe.simple_methods())
    own_lift, held_lift = _lifts(model, simple[0])
    if (
        _surely_positive(held_lift - MOST_LIFT_RATIO * own_lift)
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
        yield from _names_held_out_items(attribute, probe)
        (by_group,) = probe.places_of_method(Popularity(by=attribute))
        own_lift, held_lift = _lifts(by_group, popularity)
        if _surely_positive(held_lift - MOST_TIMES_BETTER * own_lift) and held_lift.mean() > LEAST_LIFT:
            yield (
                f"it moves them {np.exp(held_lift.mean()):.1f} times as near the top of the list, and the "
                f"users' earlier items only {np.exp(own_lift.mean()):.1f} times"
            )


def _names_held_out_items(attribute: str, probe: _Probe) -> Iterator[str]:
    """A favourite item or category that was worked out from all events is one that the user has chosen.

    So if it is not in the training events, it is held out. With an honest one, that is left to chance.
    """
    fold, train = probe.fold, probe.fold.train
    of_users, histories = train.user_attributes[attribute], fold.requests[:SAMPLED_REQUESTS].histories
    item_ids = Attribute(np.arange(len(train.item_ids), dtype=np.int32), train.item_ids)
    for of_items in (item_ids, *train.item_attributes.values()):
        named = look_up(positions(of_users.values, of_items.values), of_users.codes)  # (users,)
        if named.max() < 0:
            continue
        n_training = n_matching = 0
        outcomes = []  # for users with no match in training: how many items are held out, and if all miss
        for row, user in enumerate(histories.users):
            own, held = histories.items_of(row), fold.answers.of(row)
            if user < 0 or named[user] < 0 or not len(own) or UNKNOWN_ITEM in held:
                continue
            matches = int(np.count_nonzero(of_items.codes[own] == named[user]))
            n_training, n_matching = n_training + len(own), n_matching + matches
            if not matches:
                outcomes.append((len(held), named[user] not in of_items.codes[held]))
        if len(outcomes) < LEAST_USERS_TO_JUDGE:
            continue
        n_held, missed = np.array(outcomes).T
        missed_by_chance = (1 - n_matching / n_training) ** n_held
        if missed_by_chance.sum() >= LEAST_USERS_TO_JUDGE / 2 and _surely_positive(
            missed_by_chance / MOST_TIMES_BETTER - missed
        ):
            yield (
                f"of {len(outcomes):,} users who had not yet chosen what it names, {1 - missed.mean():.0%} "
                f"do so in those events, and chance would give {1 - missed_by_chance.mean():.0%}"
            )


def _item_attribute_evidence(factor: KeyedFactor, _: list[str], probe: _Probe) -> Iterator[str]:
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
        if not _surely_positive(factor.held_reciprocal - MOST_TIMES_BETTER * method.held_reciprocal):
            return None
        best = max(best, method.held_reciprocal.mean())
    reached = factor.held_reciprocal.mean()
    return f"its mean reciprocal rank is {reached:.3f}, and {what_they_are} reach {best:.3f}"


def _lifts(factor: Places, popularity: Places) -> tuple[Floats, Floats]:
    """Each user's lift of their training items, and of their held-out items."""
    return popularity.own_log - factor.own_log, popularity.held_log - factor.held_log


def _surely_positive(values: Floats) -> bool:
    """Whether the 95% interval of their mean lies above 0."""
    return len(values) > 1 and Sample(values).interval.low > 0


def _user_places(rows: Rows, row: int, is_new: Mask, own: Indices, held: Indices) -> list[float]:
    """One user's values of `Places`."""
    scores, stretch = np.full(len(is_new), MISSING), slice(rows.starts[row], rows.stops[row])
    values = rows.values[stretch]
    scores[rows.items[stretch] if len(rows.items) else slice(len(values))] = values
    others = np.sort(scores[is_new])

    def ranks(items: Indices) -> Floats:
        """Equal scores share their middle rank."""
        below, up_to = (others.searchsorted(scores[items], side) for side in ("left", "right"))
        return np.maximum(len(others) - (below + up_to - 1) / 2, 1)

    held_ranks = ranks(held)
    return [(1 / held_ranks).mean(), np.log(held_ranks).mean(), np.log(ranks(own)).mean()]
