"""The shortest rule that covers one set of observations and avoids another.

A rule's length is the cost of its conditions plus a price for each observation that it gets wrong. Every candidate
condition is a row of bits, one for each observation, so trying all of them in a clause is one array operation.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from workbench.rules.candidates import COST, TESTS, candidates, truth
from workbench.rules.condition import Clause, Clauses, Condition, Feature

PRICE = 6.0  # of getting an observation of weight 1 wrong, in the units of a condition's cost
_BEAM = 5
_FEATURE = COST + 2  # the table has two further columns: whether the condition is negated, and its feature
Rows = list[list[int]]  # a rule's clauses, with each condition given as its row in the table


def _pack(bits: np.ndarray) -> np.ndarray:
    packed = np.packbits(bits, axis=-1)
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def _count(bits: np.ndarray) -> np.ndarray:
    """Set bits along the first axis."""
    return np.bitwise_count(bits).sum(0, dtype=np.int32)


class RuleLearner:
    """An observation with a positive weight should be covered, and one with a negative weight should not.

    The weight's size says how much that matters. A value of None is unknown: every condition on it may be true.
    Between features of equal cost, the earlier is preferred.
    """

    def __init__(
        self,
        observed: Sequence[Mapping[Feature, float | None]],
        features: Iterable[Feature],
        weights: Sequence[float],
        *,
        thresholds_only: bool = False,
        most_conditions: int = 5,
        most_clauses: int = 6,
    ) -> None:
        self._observed = observed
        self._most_conditions = most_conditions
        self._most_clauses = most_clauses
        signed = np.array(weights, float)
        self._all = _pack(np.ones(len(signed), bool))
        self._wanted = _pack(signed > 0)
        self._groups = [(weight, _pack(signed == weight)) for weight in np.unique(signed).tolist()]
        self._features: list[Feature] = []
        self._tabulate(features, signed > 0, thresholds_only)

    def _tabulate(self, features: Iterable[Feature], wanted: np.ndarray, thresholds_only: bool) -> None:
        tables = [np.zeros((0, _FEATURE + 1))]
        bits = [np.zeros((0, len(self._all)), np.uint64)]
        seen = set()
        for feature in sorted(features, key=lambda feature: feature.cost):
            values = [each.get(feature, 0) for each in self._observed]
            known = np.array([value is not None for value in values])
            x = np.array(values, np.float64)
            x[np.isnan(x)] = 0
            if not known.any() or x[known].min() == x[known].max():
                continue
            # A number that has always equalled a cheaper one is another name for it. Flags are few, and all kept.
            if feature.scale != "flag" and x.tobytes() in seen:
                continue
            seen.add(x.tobytes())
            table = candidates(feature.scale, x[known], wanted[known], thresholds_only=thresholds_only)
            true = _pack(truth(table, x))
            table[:, COST] += feature.cost
            for negated in (0, 1):
                tables.append(np.column_stack([table, np.full((len(table), 2), (negated, len(self._features)))]))
                bits.append((true ^ self._all if negated else true) | _pack(~known))
            self._features.append(feature)
        table = np.concatenate(tables)
        order = np.argsort(table[:, COST], kind="stable")
        self._table = table[order]
        self._cost = table[order, COST]
        self._bits = np.ascontiguousarray(np.concatenate(bits)[order].T)

    def learn(self, previous: Clauses = ()) -> Clauses:
        """The search starts both from `previous` and from nothing. It gives no clauses if none is worth its cost."""
        starts = [self._rows(previous), []] if previous else [[]]
        return self._clauses(min(map(self._improved, starts), key=self._length))

    def best_clause(self) -> Clause:
        """The best single clause, even if it is not worth its cost."""
        return self._clauses([self._best_clause(self._all)])[0]

    def approximate(self) -> Clause:
        """One or two conditions that sort nine observations in ten; none if there are no such conditions."""
        clause: list[int] = []
        while len(clause) < 2 and self._features:
            hits, misses = self._tally(self._covered([clause]))
            clause.append(int((hits - misses - self._cost).argmax()))
            if _count(self._covered([clause]) ^ self._wanted) <= len(self._observed) / 10:
                return tuple(map(self._condition, clause))
        return ()

    def rivals(self, clauses: Clauses) -> list[Clauses]:
        """Rules that differ in one condition and fit the observations as well. The next runs should tell them apart."""
        rule = self._rows(clauses)
        found = []
        for number, clause in enumerate(rule):
            if len(clause) < len(clauses[number]):
                continue
            elsewhere = self._covered(_without(rule, number))
            for place, own in enumerate(clause):
                hits, misses = self._tally(self._covered([_without(clause, place)]) & ~elsewhere)
                as_good = hits - misses >= hits[own] - misses[own] - 0.9
                nearly_as_cheap = self._cost <= self._cost[own] + 3
                for row in np.flatnonzero(as_good & nearly_as_cheap)[:24].tolist():
                    changed = (*clauses[number][:place], self._condition(row), *clauses[number][place + 1 :])
                    if changed != clauses[number]:
                        found.append((*clauses[:number], changed, *clauses[number + 1 :]))
        return found

    def _condition(self, row: int) -> Condition:
        test, value, modulus, tile, _, negated, feature = self._table[row].tolist()
        return Condition(self._features[int(feature)], TESTS[int(test)], value, int(modulus), int(tile), bool(negated))

    def _clauses(self, rule: Rows) -> Clauses:
        """In an order that does not depend on the path of the search, or on the arguments' names."""

        def place(row: int) -> tuple:
            condition = self._condition(row)
            return condition.modulus > 0, self._features.index(condition.feature), condition.negated, row

        ordered = sorted((sorted(clause, key=place) for clause in rule), key=lambda clause: list(map(place, clause)))
        return tuple(tuple(map(self._condition, clause)) for clause in ordered)

    def _row(self, condition: Condition) -> int | None:
        """The cheapest row of the same feature that is true of the same observations."""
        if condition.feature not in self._features:
            return None
        bits = _pack(np.array([condition.may_hold(each) for each in self._observed]))
        same = (self._bits == bits[:, None]).all(0)
        same &= self._table[:, _FEATURE] == self._features.index(condition.feature)
        return int(same.argmax()) if same.any() else None

    def _rows(self, clauses: Clauses) -> Rows:
        return [[row for row in map(self._row, clause) if row is not None] for clause in clauses]

    def _covered(self, rule: Rows) -> np.ndarray:
        covered = np.zeros_like(self._all)
        for clause in rule:
            covered |= np.bitwise_and.reduce(self._bits[:, clause], axis=1) & self._all
        return covered

    def _weights(self, within: np.ndarray) -> tuple[float, float]:
        """The total weight of the wanted observations among these, and that of the unwanted ones."""
        totals = [weight * int(_count(within & group)) for weight, group in self._groups]
        return sum(total for total in totals if total > 0), -sum(total for total in totals if total < 0)

    def _tally(self, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same two totals for every condition, over those of the observations that it is true of."""
        hits, misses = np.zeros((2, len(self._cost)))
        for weight, group in self._groups:
            if (within & group).any():
                total = hits if weight > 0 else misses
                total += abs(weight) * _count(self._bits & (within & group)[:, None])
        return hits, misses

    def _length(self, rule: Rows) -> float:
        """Up to a constant, which is the price of covering nothing."""
        hits, misses = self._weights(self._covered(rule))
        return float(PRICE * (misses - hits) + sum(1 + self._cost[clause].sum() for clause in rule))

    def _best_clause(self, uncovered: np.ndarray) -> list[int]:
        """Beam search. A clause is extended for how well it sorts, and chosen for how much it would save.

        A miss counts double here, since a later clause can add what this one leaves but cannot take back its misses.
        """
        wanted, unwanted = self._weights(uncovered)
        best_saving = PRICE * (wanted - 2 * unwanted)
        best: list[int] = []
        beam: list[list[int]] = [[]] if self._features and wanted else []
        for _ in range(self._most_conditions):
            extended: dict[bytes, tuple[float, list[int]]] = {}
            for clause in beam:
                within = self._covered([clause]) & uncovered
                hits, misses = self._tally(within)
                cost = self._cost + self._cost[clause].sum()
                saving = PRICE * (hits - 2 * misses) - cost
                if saving.max() > best_saving:
                    best_saving = float(saving.max())
                    best = [*clause, int(saving.argmax())]
                precision = (hits + 1e-9) / (hits + misses + 1)
                gain = hits * np.log2(precision * (wanted + unwanted) / wanted) - cost / 2
                gain[(misses == 0) | (misses >= misses.max()) | (PRICE * hits - cost <= best_saving)] = -np.inf
                for row in np.argpartition(-gain, min(4 * _BEAM, len(gain) - 1))[: 4 * _BEAM].tolist():
                    covers = (within & self._bits[:, row]).tobytes()
                    if gain[row] > extended.get(covers, (-np.inf,))[0]:
                        extended[covers] = gain[row], [*clause, row]
            beam = [clause for _, clause in sorted(extended.values(), reverse=True)[:_BEAM]]
        return best

    def _neighbours(self, rule: Rows) -> list[Rows]:
        """The rule with one clause or condition dropped, or with the best condition added or put in its place."""
        found = []
        for number, clause in enumerate(rule):
            others = _without(rule, number)
            found.append(others)
            for rest in [clause, *(_without(clause, place) for place in range(len(clause)))]:
                found.append([*others, rest])
                if self._features and len(rest) < self._most_conditions:
                    hits, misses = self._tally(self._covered([rest]) & ~self._covered(others))
                    row = int((PRICE * (hits - misses) - self._cost).argmax())
                    found.append([*others, [*rest, row]])
        return found

    def _improved(self, rule: Rows) -> Rows:
        while True:
            better = min([rule, *self._neighbours(rule)], key=self._length)
            uncovered = self._all & ~self._covered(better)
            if better is rule and (uncovered & self._wanted).any() and len(rule) < self._most_clauses:
                grown = [*rule, self._best_clause(uncovered)]
                better = min([rule, grown, *self._neighbours(grown)], key=self._length)
            if self._length(better) >= self._length(rule) - 1e-9:
                return rule
            rule = better


def _without(items: list, place: int) -> list:
    return items[:place] + items[place + 1 :]
