"""The spelling of an irregular summation tree.

A number pushes that term, `+` adds the top two values in the accumulator, `&` adds them without rounding,
and a letter rounds the top value: `b` to bfloat16, `h` to float16, `s` to float32, `d` to float64.
So `0 2+1 3++` is (x0 + x2) + (x1 + x3).
A text that would crowd a formula is packed: `z`, then the Base64 of the deflated text, each number being
the distance from the one before, so that regular stretches shrink to almost nothing.
"""

from __future__ import annotations

import base64
import functools
import re
import zlib
from collections.abc import Iterable

from workbench.errors import InputError
from workbench.messages import tr

Step = int | str
DTYPES = {"b": "bfloat16", "h": "float16", "s": "float32", "d": "float64"}
_LONGEST_PLAIN = 8000
_CHARACTERS_PER_TERM = 32  # more than any tree needs; bounds what a packed text may expand to


def spell(program: Iterable[Step]) -> str:
    program = list(program)
    if len(plain := _joined(program)) <= _LONGEST_PLAIN:
        return plain
    previous = 0
    for at, step in enumerate(program):
        if isinstance(step, int):
            program[at], previous = step - previous, step
    return "z" + base64.b64encode(zlib.compress(_joined(program).encode(), 9)).decode()


def _joined(program: list[Step]) -> str:
    return re.sub(r" ?[+&] ?| (?=[a-z])", lambda found: found[0].strip(), " ".join(map(str, program)))


@functools.lru_cache(maxsize=32)
def steps(text: str, terms: int) -> tuple[Step, ...]:
    """The steps of a tree, checked to use each of `terms` terms once and to leave one value."""
    packed = str(text).startswith("z")
    program: list[Step] = []
    previous = height = 0
    for word in re.findall(r"-?[0-9]{1,12}|\S", _unpacked(text, terms) if packed else str(text)):
        if word[-1] in "0123456789":
            previous, height = int(word) + previous * packed, height + 1
            program.append(previous)
        elif word in "+&" and height > 1 or word in DTYPES and height:
            height -= word in "+&"
            program.append(word)
        else:
            raise InputError(
                tr('{word!r} is out of place in the tree; write it in postfix, as in "0 2+1 3++"', word=word)
            )
    if height != 1 or sorted(step for step in program if isinstance(step, int)) != list(range(terms)):
        raise InputError(
            tr("the tree must add up each of the terms 0 to {terms} once; recover it for this length", terms=terms - 1)
        )
    return tuple(program)


def _unpacked(text: str, terms: int) -> str:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text[1:]), _CHARACTERS_PER_TERM * terms).decode()
    except (ValueError, zlib.error) as error:
        raise InputError(tr("the packed tree is damaged; copy the whole formula again")) from error
