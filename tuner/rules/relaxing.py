"""Decides which rules some items can meet, and how far the others must give way.

Whether a list exists under several rules is a packing problem. Counting rules most lists out, and a greedy
search finds most that exist. An integer program settles the rest.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from factors.mapping import read_only
from factors.rules import ItemRules
from tuner.rules.selection import Numbers, RuleArrays, find_any

NONE = np.empty(0, np.int64)
MOST_NODES = 2_000  # of the integer program's search. A limit in time would make lists depend on the machine.


def arrays_of(rules: ItemRules) -> RuleArrays:
    return RuleArrays(*(read_only(getattr(rules, name)) for name in RuleArrays._fields))


def fewest_values_first(rules: ItemRules, items: Numbers) -> Numbers:
    """The items' positions, from those that use up the least of the caps."""
    return np.argsort(rules.starts[items + 1] - rules.starts[items], kind="stable")


class Relaxation:
    """Finds the strictest limits that a list of k of these items can keep. There are at least k items."""

    def __init__(self, rules: ItemRules, items: Numbers, k: int) -> None:
        self._rules, self._k = rules.of(items), k
        self._positions = np.arange(len(items))
        self._order = fewest_values_first(rules, items)

    def solve(self, reachable: list[int]) -> tuple[Numbers, Numbers]:
        """Returns each rule's limit, and the positions of a list that keeps them.

        `reachable` has the rules' limits, lowered for the quotas that too few items meet. A rule is kept if
        it can be together with the earlier ones that were. Then each of the others comes as close as it can.
        """
        rules, k = self._rules, self._k
        limits = np.array([k] * rules.n_caps + [0] * len(rules.meets))
        positions = self._positions[:k]

        def tighten(rule: int, limit: int, *, exactly: bool) -> bool:
            nonlocal limits, positions
            tighter = limits.copy()
            tighter[rule] = limit
            if len(found := self._find(tighter, exactly)):
                limits, positions = tighter, found
            return len(found) > 0

        unmet = [
            rule
            for rule, limit in enumerate(rules.limits)
            if limit != reachable[rule] or not tighten(rule, limit, exactly=True)
        ]
        for rule in unmet:
            is_cap = rule < rules.n_caps
            # Bisect between a limit that holds and one that doesn't.
            holds, fails = int(limits[rule]), min(rules.limits[rule], reachable[rule] + 1)
            while abs(holds - fails) > 1:
                middle = (holds + fails) // 2
                if tighten(rule, middle, exactly=not is_cap):
                    holds = middle
                else:
                    fails = middle
        return limits, positions

    def _find(self, limits: Numbers, exactly: bool) -> Numbers:
        """The positions of a list that keeps the limits, or none. Unless `exactly`, it may miss one."""
        found = find_any(self._positions, self._k, arrays_of(self._rules), limits, self._order)
        if len(found) or not exactly or self._is_ruled_out(limits):
            return found
        return self._by_integer_program(limits)

    def _is_ruled_out(self, limits: Numbers) -> bool:
        """Whether the caps leave too few items for the list, or for one of the quotas."""
        rules, k = self._rules, self._k
        caps, quotas = limits[: rules.n_caps], limits[rules.n_caps :]
        if quotas.sum() > k * rules.meets.sum(axis=0).max() or quotas.max(initial=0) > k:
            return True
        for members, needed in zip(
            [np.ones(len(self._positions), bool), *rules.meets], [k, *quotas], strict=True
        ):
            n_members = np.count_nonzero(members)
            if n_members < needed:
                return True
            for has_value, cap in zip(self._by_cap, caps, strict=True):
                counts = members.astype(np.int64) @ has_value
                without_value = np.count_nonzero(members & (np.diff(has_value.indptr) == 0))
                by_all_values = np.minimum(counts, cap).sum() + without_value
                by_commonest_value = cap + n_members - counts.max(initial=0)
                if min(by_all_values, by_commonest_value) < needed:
                    return True
        return False

    def _by_integer_program(self, limits: Numbers) -> Numbers:
        """Items that the rules can't tell apart share a variable, which says how many of them are listed."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        rules, groups = self._rules, self._alike
        firsts = np.array([group[0] for group in groups])
        most = limits[rules.cap_of_value]
        counted = np.vstack([rules.meets[:, firsts], np.ones(len(groups), np.int64)])
        lowest = np.concatenate([np.zeros(len(most)), limits[rules.n_caps :], [self._k]])
        highest = np.concatenate([most, np.full(len(rules.meets) + 1, self._k)])
        result = milp(
            np.zeros(len(groups)),
            constraints=LinearConstraint(
                vstack([self._has_value[firsts].T, csr_array(counted)]), lowest, highest
            ),
            integrality=np.ones(len(groups), int),
            bounds=Bounds(0, list(map(len, groups))),
            options={"node_limit": MOST_NODES},
        )
        if result.x is None:
            return NONE
        return np.array(
            [p for group, count in zip(groups, result.x, strict=True) for p in group[: round(count)]]
        )

    @cached_property
    def _has_value(self) -> csr_array:
        """Positions × values."""
        rules = self._rules
        ones: NDArray[np.int64] = np.ones(len(rules.values), np.int64)
        return csr_array((ones, rules.values, rules.starts), (len(self._positions), len(rules.cap_of_value)))

    @cached_property
    def _by_cap(self) -> list[csr_array]:
        """For each cap, positions × the values of its attribute."""
        caps = self._rules.cap_of_value
        return [self._has_value[:, np.flatnonzero(caps == cap)] for cap in range(self._rules.n_caps)]

    @cached_property
    def _alike(self) -> list[list[int]]:
        """Groups the positions that have the same values and meet the same conditions."""
        rules, groups = self._rules, dict[tuple[bytes, bytes], list[int]]()
        for position, meets in enumerate(rules.meets.T):
            values = rules.values[rules.starts[position] : rules.starts[position + 1]]
            groups.setdefault((values.tobytes(), meets.tobytes()), []).append(position)
        return list(groups.values())
