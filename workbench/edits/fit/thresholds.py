"""Boundaries along an axis, spelled as a kernel would have computed them and said in its author's units."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.formula.parse import expression
from workbench.formula.tree import Node

BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384)
_CORES = (2, 4, 8, 16, 20, 24, 25, 30, 32, 40, 48, 50, 56, 64, 72)
_BLOCK_BYTES, _REPEAT_BYTES = 32, 256
NOT_IN_BYTES = 0  # the item size for an axis whose steps are rows or batches


@dataclass(frozen=True)
class Threshold:
    value: int
    text: str  # in terms of the axis length `n`
    cost: float
    why: str = ""  # what lies past it

    def node(self, length: Node) -> Node:
        return expression(self.text, n=length)


def block_cost(block: int, itemsize: int) -> float:
    """Hardware blocks and small tiles are the likeliest."""
    return 0 if block * itemsize == _BLOCK_BYTES else 0.5 + abs(math.log2(block) - 5) / 4


def block_name(block: int, itemsize: int) -> str:
    named = {_BLOCK_BYTES: "32-byte block", _REPEAT_BYTES: "256-byte repeat"}
    return named.get(block * itemsize, f"{block}-element tile")


def _natural(n: int, itemsize: int) -> Iterator[Threshold]:
    yield Threshold(1, "1", 4)
    yield Threshold(n - 1, "n - 1", 4)
    yield Threshold(n // 2, "n // 2", 6, "the second half")
    for block in BLOCKS:
        cost, name = block_cost(block, itemsize), block_name(block, itemsize)
        yield Threshold(n // block * block, f"n // {block} * {block}", 3 + cost, f"less than one {name}")
        yield Threshold((n - 1) // block * block, f"(n - 1) // {block} * {block}", 4 + cost, f"the last {name}")
        yield Threshold(n - block, f"n - {block}", 5.5 + cost, f"one {name}")
        yield Threshold((n // block - 1) * block, f"(n // {block} - 1) * {block}", 7 + cost, f"one {name} and the tail")
    for bits in range(1, 36):
        field = bits in (8, 15, 16, 24, 31, 32)
        yield Threshold(1 << bits, str(1 << bits), 5 if field else 6.5, f"past 2^{bits}" if bits >= 8 else "")
        if bits >= 8:
            yield Threshold((1 << bits) - 1, str((1 << bits) - 1), 6.5 if field else 8, f"past a {bits}-bit limit")
        if bits in (8, 16, 32):
            yield Threshold(n % (1 << bits), f"n % {1 << bits}", 6.5, f"the count wraps at {bits} bits")
        if field and bits >= 15 and itemsize > 1:
            size = (1 << bits) // itemsize
            yield Threshold(size, str(size), 6, f"past 2^{bits} bytes")
            yield Threshold(n % size, f"n % {size}", 8 + bits % 2, f"the byte count wraps at {bits} bits")
    for unit, name in (
        ((_REPEAT_BYTES // itemsize, "repeats"), (_BLOCK_BYTES // itemsize, "blocks")) if itemsize else ()
    ):
        yield Threshold(255 * unit, str(255 * unit), 6.5, f"past 255 {name}")
        why = f"the count of {name} wraps at 8 bits"
        yield Threshold(n // unit % 256 * unit, f"n // {unit} % 256 * {unit}", 7.5, why)
        yield Threshold(-(-n // unit) % 256 * unit, f"-(-n // {unit}) % 256 * {unit}", 8, why)
    for cores in _CORES:
        yield Threshold(n // cores * cores, f"n // {cores} * {cores}", 8.5, f"left over from {cores} equal shares")
        last = -(-n // cores) * (cores - 1)
        yield Threshold(last, f"-(-n // {cores}) * {cores - 1}", 8.5, f"the last of {cores} cores' shares")


@functools.lru_cache(maxsize=256)
def natural_thresholds(n: int, itemsize: int) -> list[Threshold]:
    return sorted((t for t in _natural(n, itemsize) if 0 < t.value < n), key=lambda t: t.cost)


def thresholds_within(low: int, high: int, n: int, itemsize: int) -> list[Threshold]:
    """Spellings of a boundary that lies somewhere from `low` to `high`, the cheapest first."""
    found = [t for t in natural_thresholds(n, itemsize) if low <= t.value <= high]
    twos = next(bits for bits in range(40, -1, -1) if high >> bits << bits >= max(low, 1))
    roundest = high >> twos << twos
    found.append(Threshold(roundest, str(roundest), 6 + math.log2(max(n >> twos, 2))))
    if n - high < 64:
        found.append(Threshold(high, f"n - {n - high}", 7 + 1.5 * math.log2(n - high + 1)))
    if low < 64:
        found.append(Threshold(low, str(low), 7 + 1.5 * math.log2(low + 1)))
    return sorted(found, key=lambda t: t.cost)
