"""The shortest rule that separates the failing observations from the passing ones.

A rule's length is the cost of its conditions plus a price for each observation that it gets wrong. Every candidate
condition is a row of bits, one for each observation, so trying all of them in a clause is one array operation.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from workbench.experiments.features import Feature
from workbench.experiments.rule import Clause, Condition

_MISS, _WEAK = 6.0, 0.25  # the price of a wrong observation, and the share of it for a pass that proves little
_BEAM, _MOST_CONDITIONS, _MOST_CLAUSES = 5, 5, 6
_TESTS = (">", ">=", "==")
Rows = list[list[int]]  # clauses as rows of the table


def _modulus_cost(modulus: int) -> float:
    return 1 + 0.1 * (modulus < 8) if modulus & (modulus - 1) == 0 else 2 if modulus % 8 == 0 else 2.6


@functools.cache
def _residues(kind: str) -> np.ndarray:
    """Candidate conditions, one to a row: test, value, modulus, tile and cost."""
    powers = [1 << n for n in range(1, 17)]
    moduli = {*powers, 3, 5, 6, 10, 12, 20, 24, 40, 48, 56, 96, 192, 384}
    rows = [
        (2, 0, m, 1, _modulus_cost(m)) for m in sorted(moduli | ({*range(2, 65), 255} if kind == "length" else set()))
    ]
    for m in powers[1:12] if kind == "length" else powers[2:6]:
        rows += [(2, r, m, 1, 3 if r in (1, m - 1) else 4) for r in (range(1, m) if m <= 32 else (1, m // 2, m - 1))]
        rows += [(test, r, m, 1, 3.2) for r in powers if r < m and (r >= m // 8 or m <= 256) for test in (0, 1)]
    for tile in powers[2:12] if kind == "length" else ():
        rows += [(2, 0, m, tile, 3 + 0.3 * (m > 2)) for m in (2, 3, 4, 8)]
    return np.array(rows)


@functools.cache
def _round_numbers() -> np.ndarray:
    """Values and their costs. The limits of number formats and of `exp` are as likely as a power of two."""
    cheap = [0, 65504, 11.0898665, 88.7228394, *(2.0**n for n in range(-24, 65)), 2.0**-126]
    dearer = [*(3 * 2**n for n in range(20)), *(10.0**n for n in range(-12, 13) if n)]
    table = [(value, 1) for value in cheap] + [(value, 1.8) for value in dearer]
    table += [(digit * 10**n, 2.4) for digit in range(2, 10) for n in range(1, 6)]
    return np.array(table + [(-value, cost + 0.2) for value, cost in table if value])


def _candidates(feature: Feature, x: np.ndarray, failed: np.ndarray) -> np.ndarray:
    if feature.kind == "flag":
        return np.array([[0, 0, 0, 1, 0.0]])
    values, group = np.unique(x, return_inverse=True)
    share = np.bincount(group, failed) / np.bincount(group)
    edges = values[:-1][(share[:-1] != share[1:]) | (share[:-1] % 1 != 0)]
    rounded = _round_numbers()[(_round_numbers()[:, 0] >= values[0]) & (_round_numbers()[:, 0] <= values[-1])]
    if feature.kind != "number":
        rounded = rounded[rounded[:, 0] % 1 == 0]
    limits = np.concatenate([rounded, np.stack([edges, np.full(len(edges), 3.2)], 1)[np.isfinite(edges)]])
    parts = [
        np.stack(np.broadcast_arrays(test, chosen[:, 0], 0, 1, chosen[:, 1] + 0.05 * test), 1)
        for test, chosen in ((0, limits), (1, rounded), (2, rounded[np.isin(rounded[:, 0], values)] + [0, 1]))
    ]
    if feature.kind != "number" and np.abs(values).max() < 1 << 53:
        table = _residues(feature.kind)
        parts.append(table[table[:, 2] * table[:, 3] <= np.abs(values).max()])
    return np.concatenate(parts)


def _truth(table: np.ndarray, x: np.ndarray) -> np.ndarray:
    test, value, modulus, tile = (table[:, column, None] for column in range(4))
    subject = np.broadcast_to(x, (len(table), len(x))).copy()
    if (periodic := modulus[:, 0] > 0).any():
        whole = np.ceil(x / tile[periodic]).astype(np.int64)
        subject[periodic] = whole % modulus[periodic].astype(np.int64)
    return (subject > value) & (test < 2) | (subject == value) & (test > 0)


def _pack(bits: np.ndarray) -> np.ndarray:
    packed = np.packbits(bits, axis=-1)
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def _count(bits: np.ndarray) -> np.ndarray:
    """Set bits along the first axis."""
    return np.bitwise_count(bits).sum(0, dtype=np.int32)


class Learner:
    def __init__(
        self,
        observed: Sequence[Mapping[Feature, float]],
        usable: Iterable[Feature],
        failed: Sequence[bool],
        weak: Sequence[bool],
    ) -> None:
        failing, doubtful = np.array(failed, bool), np.array(weak, bool)
        self._failing, self._passing, self._doubtful = map(_pack, (failing, ~failing & ~doubtful, ~failing & doubtful))
        self._all = self._failing | self._passing | self._doubtful
        self._observed, self._features = observed, list[Feature]()
        tables, bits, seen = [np.zeros((0, 7))], [np.zeros((0, len(self._all)), np.uint64)], set()
        for feature in sorted(usable, key=lambda f: (f.cost, f.text)):
            x = np.array([features.get(feature, 0) for features in observed], np.float64)
            x[x != x] = 0
            # A count that has always equalled a cheaper one is another name for it. Flags are few, and all kept.
            if x.min() == x.max() or feature.kind != "flag" and x.tobytes() in seen:
                continue
            seen.add(x.tobytes())
            table = _candidates(feature, x, failing)
            truth = _pack(_truth(table, x))
            table[:, 4] += feature.cost
            for negated in (0, 1):
                tables.append(np.column_stack([table, np.full((len(table), 2), (negated, len(self._features)))]))
                bits.append(truth ^ self._all if negated else truth)
            self._features.append(feature)
        table = np.concatenate(tables)
        order = np.argsort(table[:, 4], kind="stable")
        self._table, self._cost = table[order], table[order, 4]
        self._bits = np.ascontiguousarray(np.concatenate(bits)[order].T)

    def _condition(self, row: int) -> Condition:
        test, value, modulus, tile, _, negated, feature = self._table[row].tolist()
        return Condition(self._features[int(feature)], _TESTS[int(test)], value, int(modulus), int(tile), bool(negated))

    def _row(self, condition: Condition) -> int | None:
        """The cheapest row of the same feature that is true of the same observations."""
        if condition.feature not in self._features:
            return None
        bits = _pack(np.array([condition.holds(features) for features in self._observed]))
        same = (self._bits == bits[:, None]).all(0) & (self._table[:, 6] == self._features.index(condition.feature))
        return int(same.argmax()) if same.any() else None

    def _rows(self, clauses: Sequence[Clause]) -> Rows:
        return [[row for row in map(self._row, clause) if row is not None] for clause in clauses]

    def _covered(self, rule: Rows) -> np.ndarray:
        covered = np.zeros_like(self._all)
        for clause in rule:
            covered |= np.bitwise_and.reduce(self._bits[:, clause], axis=1) & self._all
        return covered

    def _length(self, rule: Rows) -> float:
        covered = self._covered(rule)
        wrong = _count(self._failing & ~covered) + _count(self._passing & covered)
        wrong = wrong + _WEAK * _count(self._doubtful & covered)
        return float(_MISS * wrong + sum(1 + self._cost[clause].sum() for clause in rule))

    def _tally(self, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For every condition, the failures and the passes among these observations that it is true of."""
        failing, passing, doubtful = (
            _count(self._bits & (within & group)[:, None]) if (within & group).any() else np.zeros(len(self._cost))
            for group in (self._failing, self._passing, self._doubtful)
        )
        return failing, passing + _WEAK * doubtful

    def _best_clause(self, open_: np.ndarray) -> list[int]:
        """Beam search. A clause is extended for how well it sorts, and chosen for what it would save."""
        fails, passes = _count(open_ & self._failing), _count(open_ & ~self._failing)
        best: tuple[float, list[int]] = (float(_MISS * (fails - 2 * passes)), [])
        beam: list[list[int]] = [[]]
        for _ in range(_MOST_CONDITIONS if len(self._cost) else 0):
            wider: dict[bytes, tuple[float, list[int]]] = {}
            for clause in beam:
                within = self._covered([clause]) & open_
                (hits, misses), cost = self._tally(within), self._cost + self._cost[clause].sum()
                saving = _MISS * (hits - 2 * misses) - cost
                best = max(best, (float(saving.max()), [*clause, int(saving.argmax())]), key=lambda pair: pair[0])
                gain = hits * np.log2((hits + 1e-9) / (hits + misses + 1) * (fails + passes) / fails) - cost / 2
                gain[(misses == 0) | (misses >= misses.max()) | (_MISS * hits - cost <= best[0])] = -np.inf
                for row in np.argpartition(-gain, min(4 * _BEAM, len(gain) - 1))[: 4 * _BEAM].tolist():
                    key = (within & self._bits[:, row]).tobytes()
                    if gain[row] > wider.get(key, (-np.inf,))[0]:
                        wider[key] = gain[row], [*clause, row]
            beam = [clause for _, clause in sorted(wider.values(), reverse=True)[:_BEAM]]
        return best[1]

    def _neighbours(self, rule: Rows) -> list[Rows]:
        """The rule with one clause or condition dropped, or with the best one added or put in its place."""
        found = []
        for number, clause in enumerate(rule):
            others = rule[:number] + rule[number + 1 :]
            found.append(others)
            for rest in (
                [clause, *(clause[:n] + clause[n + 1 :] for n in range(len(clause)))] if len(self._cost) else ()
            ):
                hits, misses = self._tally(self._covered([rest]) & ~self._covered(others))
                row = int((_MISS * (hits - misses) - self._cost).argmax())
                found += [[*others, rest], [*others, [*rest, row]]]
        return found

    def _improved(self, rule: Rows) -> Rows:
        while True:
            better = min([rule, *self._neighbours(rule)], key=self._length)
            open_ = self._all & ~self._covered(better)
            if better is rule and (open_ & self._failing).any() and len(rule) < _MOST_CLAUSES:
                grown = [*rule, self._best_clause(open_)]
                better = min([rule, grown, *self._neighbours(grown)], key=self._length)
            if self._length(better) >= self._length(rule) - 1e-9:
                return rule
            rule = better

    def learn(self, previous: Sequence[Clause] = ()) -> tuple[Clause, ...]:
        starts = [self._rows(previous), []] if previous else [[]]
        rule = min(map(self._improved, starts), key=self._length) or [self._best_clause(self._all)]
        conditions = ([self._condition(row) for row in clause] for clause in rule)
        return tuple(sorted(tuple(sorted(c, key=lambda c: (c.modulus, c.feature.text, c.negated))) for c in conditions))

    def approximate(self) -> Clause:
        """One or two conditions that sort nine observations in ten; none if there are no such."""
        clause: list[int] = []
        for _ in range(2 if len(self._cost) else 0):
            hits, misses = self._tally(self._covered([clause]))
            clause.append(int((hits - misses - self._cost).argmax()))
            if _count((self._covered([clause]) ^ self._failing) & self._all) <= len(self._observed) / 10:
                return tuple(map(self._condition, clause))
        return ()

    def rivals(self, clauses: Sequence[Clause]) -> list[tuple[Clause, ...]]:
        """Rules that differ in one condition and fit the observations as well: what the next runs should separate."""
        rule, found = self._rows(clauses), []
        for number, clause in enumerate(rule):
            elsewhere = self._covered(rule[:number] + rule[number + 1 :])
            for place, own in enumerate(clause if len(clause) == len(clauses[number]) else ()):
                hits, misses = self._tally(self._covered([clause[:place] + clause[place + 1 :]]) & ~elsewhere)
                fit = (hits - misses >= hits[own] - misses[own] - 0.9) & (self._cost <= self._cost[own] + 3)
                for row in np.flatnonzero(fit)[:24].tolist():
                    changed = (*clauses[number][:place], self._condition(row), *clauses[number][place + 1 :])
                    if changed != clauses[number]:
                        found.append((*clauses[:number], changed, *clauses[number + 1 :]))
        return found
