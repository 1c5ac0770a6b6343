"""Pass criteria by name: TTK's, with its thresholds, and the allclose kind. A standard never decides a verdict."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.case import Case
from workbench.case.dtypes import DTYPES, bit_width, bits_of, float_format, kind_of, widen
from workbench.compare.distance import same_bits
from workbench.errors import InputError
from workbench.formula.evaluation.emulate import emulate
from workbench.formula.program import expected
from workbench.formula.tree import UNJUDGED
from workbench.messages import later, listed, tr

_BLOCK = 1 << 18
_ALIASES = {"binary": "binary_equal", "exact": "binary_equal", "close": "isclose", "mixed": "mix_tolerance"}
# By dtype: stat_rel_err's threshold, then mix_tolerance's rtol, atol and the floor of its largest error.
_THRESHOLDS = {
    "float16": (2**-10, 2**-9, 2**-9, 0.1),
    "bfloat16": (2**-7, 2**-6, 2**-6, 1),
    "float32": (2**-13, 2**-10, 2**-16, 0.01),
    "float8_e4m3fn": (2**-3, 2**-2, 2**-4, 1),
    "float8_e5m2": (2**-2, 2**-1, 2**-3, 0.1),
}
_Decision = tuple[bool, str]  # whether it passes, and the figures
_DIFFER = later("{elements} differ")
_SPECIALS_DIFFER = later("{elements} differ in NaN or infinity")
_EXCEED = later("{elements} exceed rtol {rtol:.3g}, atol {atol:.3g}")


@dataclass(frozen=True)
class StandardResult:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class _Pair:
    """An output and what it is compared with."""

    actual: np.ndarray
    golden: np.ndarray

    def blocks(self) -> Iterator[Any]:
        flags = ["external_loop", "buffered", "zerosize_ok"]
        for a, g in np.nditer([bits_of(self.actual), bits_of(self.golden)], flags, buffersize=_BLOCK):  # type: ignore[arg-type]
            yield a.view(self.actual.dtype), g.view(self.golden.dtype)

    def numbers(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks in the wider of float32 and their own dtypes."""
        for a, g in self.blocks():
            common = np.result_type(np.float32, widen(a), widen(g))
            yield widen(a).astype(common), widen(g).astype(common)

    @property
    def thresholds(self) -> tuple[float, ...]:
        return _THRESHOLDS.get(self.actual.dtype.name, _THRESHOLDS["float32"])

    def share(self, bad: int, allowed: float, template: str, **figures: float) -> _Decision:
        elements = tr("{part:,} of {total:,} elements", part=bad, total=self.actual.size)
        detail = tr(template, elements=elements, **figures)
        if allowed:
            detail = tr("{detail} ({percent:g}% may)", detail=detail, percent=allowed * 100)
        return bad <= allowed * self.actual.size, detail


def _specials_differ(a: np.ndarray, g: np.ndarray) -> int:
    return int(np.sum(~(np.isfinite(a) & np.isfinite(g) | (a == g) | np.isnan(a) & np.isnan(g))))


def binary_equal(pair: _Pair) -> _Decision:
    dtypes = pair.actual.dtype, pair.golden.dtype
    if dtypes[0] == dtypes[1]:
        return pair.share(sum(int(np.sum(~same_bits(a, g))) for a, g in pair.blocks()), 0, _DIFFER)
    if "float" in map(kind_of, dtypes):
        return False, tr("the output is {actual} and the golden {golden}", actual=dtypes[0].name, golden=dtypes[1].name)
    return pair.share(sum(int(np.sum(widen(a) != widen(g))) for a, g in pair.blocks()), 0, _DIFFER)


def isclose(pair: _Pair, rtol: float | None = None, atol: float = 1e-8, ptol: float | None = None) -> _Decision:
    usual = 1e-3 if pair.actual.dtype.name in ("float16", "bfloat16") else 1e-4
    return allclose(pair, usual if rtol is None else rtol, atol, usual if ptol is None else ptol)


def allclose(pair: _Pair, rtol: float = 1e-5, atol: float = 1e-8, ptol: float = 0) -> _Decision:
    bad = sum(int(np.sum(~np.isclose(a, g, rtol, atol, equal_nan=True))) for a, g in pair.numbers())
    return pair.share(bad, ptol, later("{elements} exceed rtol {rtol:g}, atol {atol:g}"), rtol=rtol, atol=atol)


def polygraphy(pair: _Pair, rtol: float = 1e-5, atol: float = 1e-5) -> _Decision:
    """Either tolerance is enough, and NaN fails even against NaN."""
    bad = sum(int(np.sum(~((abs(a - g) <= atol) | (abs(a - g) <= rtol * abs(g))))) for a, g in pair.numbers())
    return pair.share(bad, 0, later("{elements} exceed both rtol {rtol:g} and atol {atol:g}"), rtol=rtol, atol=atol)


def stat_rel_err(pair: _Pair, threshold: float | None = None) -> _Decision:
    limit = pair.thresholds[0] if threshold is None else threshold
    total = largest = 0.0
    count = specials = 0
    for a, g in pair.numbers():
        errors = (abs(a - g) / (abs(g) + 1e-7))[np.isfinite(a) & np.isfinite(g)]
        total += float(errors.sum(dtype=np.float64))
        largest = max(largest, float(errors.max(initial=0)))
        count += errors.size
        specials += _specials_differ(a, g)
    if specials:
        return pair.share(specials, 0, _SPECIALS_DIFFER)
    mean = total / max(count, 1)
    template = later("mean relative error {mean:.3g} (limit {limit:.3g}), largest {largest:.3g} (limit {most:.3g})")
    detail = tr(template, mean=mean, limit=limit, largest=largest, most=10 * limit)
    return mean < limit and largest < 10 * limit, detail


def mix_tolerance(
    pair: _Pair,
    rtol: float | None = None,
    atol: float | None = None,
    required_matched_ratio: float = 0.99,
    max_abs_error_limit: float | None = None,
) -> _Decision:
    _, usual_rtol, usual_atol, floor = pair.thresholds
    rtol = usual_rtol if rtol is None else rtol
    atol = usual_atol if atol is None else atol
    dtype = pair.actual.dtype
    bad = specials = 0
    worst = (0.0, 0.0)
    for a, g in pair.numbers():
        if np.isinf(a).any():  # an overflow is right where the golden overflows the output's dtype too
            g = np.where(np.isinf(a), widen(g.astype(dtype)), g)
        errors = np.where(np.isfinite(a) & np.isfinite(g), abs(a - g), 0)
        bad += int(np.sum(errors > atol + rtol * abs(g)))
        specials += _specials_differ(a, g)
        worst = max(worst, (float(errors.max()), float(g[errors.argmax()]) if errors.any() else 0.0))
    if specials:
        return pair.share(specials, 0, _SPECIALS_DIFFER)
    form = float_format(dtype)
    rounded = min(abs(float(np.array(worst[1]).astype(dtype))), form.largest)
    exponent = max(math.frexp(rounded)[1] - 1, form.min_exponent) if rounded else form.min_exponent
    limit = max(floor, 32 * 2.0 ** (exponent - form.mantissa)) if max_abs_error_limit is None else max_abs_error_limit
    allowed = round(1 - required_matched_ratio, 12)
    passed, detail = pair.share(bad, allowed, _EXCEED, rtol=rtol, atol=atol)
    detail = tr("{detail}; largest error {error:.3g} (limit {limit:.3g})", detail=detail, error=worst[0], limit=limit)
    return passed and worst[0] <= limit, detail


def cosine(pair: _Pair, rtol: float = 0.01) -> _Decision:
    sums = np.zeros(3)
    for a, g in pair.numbers():
        a, g = a.astype(np.float64), g.astype(np.float64)
        sums += a @ g, a @ a, g @ g
    similarity = float(sums[0] / np.sqrt(sums[1]) / np.sqrt(sums[2]))
    detail = tr("cosine similarity {similarity:.6f} (at least {least:g})", similarity=similarity, least=1 - rtol)
    return 1 - similarity <= rtol, detail


def requant(pair: _Pair) -> _Decision:
    """Codes are subtracted as int8 and wrap, as in TTK, so a flipped sign goes unnoticed."""
    dtype = pair.actual.dtype
    bad = 0
    for a, g in pair.blocks():
        steps = abs(a.copy().view(np.int8) - g.astype(dtype).view(np.int8)).reshape(a.size, -1)
        bad += int(np.sum((steps > 1).any(axis=1) & ~same_bits(a, g.astype(dtype))))
    allowed = 1e-3 if bit_width(dtype) == 8 and kind_of(dtype) == "float" else 0
    return pair.share(bad, allowed, later("{elements} are 2 or more codes off"))


def quant(pair: _Pair, ptol: float = 0) -> _Decision:
    bad = sum(int(np.sum(abs(a - g) > 1)) for a, g in pair.numbers())
    return pair.share(bad, ptol, later("{elements} are more than 1 off"))


STANDARDS: dict[str, Callable[..., _Decision]] = {
    check.__name__: check
    for check in (binary_equal, isclose, stat_rel_err, mix_tolerance, cosine, requant, quant, allclose, polygraphy)
}


def _parameters(name: str) -> tuple[str, ...]:
    code = STANDARDS[name].__code__
    return code.co_varnames[1 : code.co_argcount]


def standard_named(name: object) -> str:
    text = str(name).strip().lower().replace("-", "_")
    if (text := _ALIASES.get(text, text)) not in STANDARDS:
        known = listed(STANDARDS)
        raise InputError(tr("unknown standard {name!r}; use one of {known}", name=str(name)[:40], known=known))
    return text


def parse_standard(text: str) -> dict[str, Any]:
    """From such as "isclose,rtol=1e-3,ptol=0.01"."""
    name, *settings = text.replace(",", " ").replace(":", " ").split() or [""]
    standard: dict[str, Any] = {"name": standard_named(name)}
    for setting in settings:
        key, _, value = setting.partition("=")
        if key not in (known := _parameters(standard["name"])):
            problem = later("{standard} has no setting {key!r}; it takes {known}")
            raise InputError(tr(problem, standard=standard["name"], key=key, known=listed(known) or tr("none")))
        standard[key] = _threshold(key, value)
    return standard


def _threshold(key: str, value: Any) -> float:
    try:
        if float(value) >= 0:
            return float(value)
    except (TypeError, ValueError):
        pass
    problem = later("the standard's {key} is {value!r}; give a number that is not negative")
    raise InputError(tr(problem, key=key, value=str(value)[:40]))


def compare(actual: np.ndarray, golden: np.ndarray, standard: Mapping[str, Any]) -> StandardResult:
    """One array against another of its shape. TTK's standards compare integers and tiny floats bit for bit."""
    name = standard_named(standard.get("name", "allclose"))
    exact = kind_of(actual.dtype) != "float" or bit_width(actual.dtype) == 4 or actual.dtype == DTYPES["float8_e8m0fnu"]
    if exact and name not in ("quant", "allclose", "polygraphy"):
        name = "binary_equal"
    settings = {key: _threshold(key, standard[key]) for key in _parameters(name) if standard.get(key) is not None}
    if not actual.size:
        return StandardResult(name, True, tr("the output is empty"))
    with np.errstate(all="ignore"):
        return StandardResult(name, *STANDARDS[name](_Pair(actual, golden), **settings))


def judge(case: Case) -> StandardResult | None:
    """The outputs against their goldens, or against the formula where there are none.

    None if the case has no standard, has not run, has nothing to be compared with, or holds its outputs in another
    dtype. `standard["outputs"]` may hold further settings for each output by name.
    """
    goldens = {name: output.golden for name, output in case.outputs.items() if output.golden is not None}
    if not case.standard or not case.has_run or not case.carried.keys().isdisjoint(case.outputs):
        return None
    if not goldens:
        goldens = _from_formula(case)
    each = case.standard.get("outputs", {})
    results = {
        name: compare(case.outputs[name].array, golden, case.standard | each.get(name, {}))
        for name, golden in goldens.items()
    }
    if not results:
        return None
    name, shown = min(results.items(), key=lambda item: item[1].passed)
    if len(case.outputs) == 1:
        return shown
    return StandardResult(shown.name, shown.passed, tr("{label}: {text}", label=name, text=shown.detail))


def _from_formula(case: Case) -> dict[str, np.ndarray]:
    if (program := expected(case)) is None or any(scalar.value is None for scalar in case.scalars.values()):
        return {}
    known = {name: storage for name, storage in emulate(case).items() if program[name] is not UNJUDGED}
    return {name: case.outputs[name].over(np.ma.getdata(storage)) for name, storage in known.items()}
