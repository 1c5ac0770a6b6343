"""Operators that work element by element."""

from __future__ import annotations

from collections.abc import Callable

from workbench.case import Tensor
from workbench.case.dtypes import float_format, kind_of
from workbench.formula.catalogue.arguments import Arguments, require
from workbench.formula.catalogue.entry import Operator
from workbench.messages import tr

_GELU = "0.5 * x * (1 + erf(x / sqrt(2)))"
_TANH_GELU = "0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))"
_CAFFE = "(x, base=-1.0, scale=1.0, shift=0.0)"
_PAIR = "(x, other)"
_WITH_SCALAR = "(x, $other)"


def _against_scalar(text: str) -> Callable[[Arguments], str]:
    """For a comparison, where it matters that a scalar operand takes the tensor's dtype."""
    return lambda a: text.format(a.like_x("other"))


def _divisor(a: Arguments) -> str:
    """Some kernels round a scalar to the tensor's dtype, and others keep more of it."""
    return a.either(a.like_x("other"), "other")


def _whole_quotient(a: Arguments, rounding: str) -> str:
    """Kernels that truncate, and CANN's that floor, take the whole part of a quotient that is already rounded."""
    divisors = (a.like_x("other"), "other")
    forms = [f"x // {divisor}" if rounding == "floor" else f"trunc_divide(x, {divisor})" for divisor in divisors]
    if not a.whole("x", "other") and kind_of(a.out.dtype) == "float" and (rounding == "trunc" or a.on_ascend):
        widths = ("float64",) if a.out.dtype.itemsize == 8 else ("float32", a.out.dtype.name)
        forms[:0] = [f"{rounding}({width}(x / {divisor}))" for width in widths for divisor in divisors]
    return a.either(*forms)


def _divide(a: Arguments) -> str:
    if a.whole("x", "other") and kind_of(a.out.dtype) != "float" and a.framework in ("onnx", "cann"):
        # ONNX truncates. CANN's documents and its reference functions disagree with each other.
        truncated = "trunc_divide(x, other)"
        return a.either(truncated, "x // other") if a.framework == "cann" else truncated
    rounding = a.select("mode", {None: "", 0: "", "trunc": "trunc", 1: "trunc", "floor": "floor", 2: "floor"})
    return _whole_quotient(a, rounding) if rounding else "x / other"


def _clamp(a: Arguments) -> str:
    """Where the bounds cross, the upper one wins, except in ClipByValue."""
    return "maximum(minimum(x, max), min)" if a.entry.name == "ClipByValue" else "clip(x, min, max)"


def _affine(a: Arguments) -> str:
    scaled = "x" if a.value("scale") in (None, 1) else "(scale * x)"
    return f"{scaled} + shift" if a.value("shift") else scaled


def _exp(a: Arguments) -> str:
    return f"exp({_affine(a)})" if a.value("base") in (None, -1) else f"exp(({_affine(a)}) * log(base))"


def _log(a: Arguments) -> str:
    return f"log({_affine(a)})" if a.value("base") in (None, -1) else f"log({_affine(a)}) / log(base)"


def _gelu(a: Arguments) -> str:
    if a.parameter("approximate") is None:  # documented as the exact form, and tested against the tanh form
        return a.either(_TANH_GELU, _GELU)
    return a.select("approximate", {"none": _GELU, 0: _GELU, "tanh": _TANH_GELU, 1: _TANH_GELU})


def _exponential_unit(text: str, exponent: str) -> Callable[[Arguments], str]:
    practice = tr("an activation whose error near zero is absolute, from exp(x) - 1")
    return lambda a: text.format(a.or_practice(f"expm1({exponent})", f"(exp({exponent}) - 1)", practice))


def _softplus(a: Arguments) -> str:
    if a.parameter("threshold"):
        return "where(beta * x > threshold, x, logaddexp(beta * x, 0) / beta)"
    if a.framework != "cann":
        return "logaddexp(x, 0)"
    halves = "p = maximum(x, 0); log(exp(-p) + 1) + p + log(exp(minimum(x, 0)) + 1) - log(2)"
    return a.or_practice("logaddexp(x, 0)", halves, tr("a softplus whose error near zero is absolute, as in CANN"))


def _nan_to_num(a: Arguments) -> str:
    if a.whole("x"):
        return "x"
    largest = float_format(a.dtype()).largest
    high, low = ("posinf" if a.has("posinf") else largest), ("neginf" if a.has("neginf") else -largest)
    return f"where(isnan(x), {'fill' if a.has('fill') else 0}, where(x == inf, {high}, where(x == -inf, {low}, x)))"


def _round(a: Arguments) -> str:
    return "round(x, decimals)" if a.value("decimals") else "rint(x)"


def _cast(a: Arguments) -> str:
    if a.framework == "onnx" and a.out.dtype.name.startswith("float8") and a.flag("saturate"):
        return f"{a.out.dtype.name}(x, saturate=True)"
    a.given("saturate")
    if kind_of(a.out.dtype) == "float" and a.out.dtype.itemsize < 4 and a.dtype().itemsize > 2 and a.whole("x"):
        return a.either("x", "float32(x)")
    if a.on_ascend and kind_of(a.out.dtype) == "int" and not a.whole("x"):
        return a.either("x", f"{a.out.dtype.name}(x, saturate=True)")  # out of range, the result is not defined
    return "x"


def _chain(a: Arguments, step: str, terms: list[str] | None = None) -> str:
    result, *rest = terms or a.members()
    for term in rest:
        result = step.format(result, term)
    return result


def _eltwise(a: Arguments) -> str:
    """Its contract rounds to the input's dtype after every step, from left to right."""
    members = terms = a.members()
    require(not a.has("n") or a.integer("n") == len(members), tr("N is not the number of inputs"))
    rounded = a.dtype().name if a.dtype().itemsize < 4 else ""
    step = a.select("mode", {0: rounded + "({} * {})", 1: rounded + "({} + {})", 2: "maximum({}, {})"})
    if (coefficients := a.value("coeff")) and a.value("mode") == 1:
        require(len(coefficients) == len(members), tr("coeff does not have one number for each input"))
        weight = "coeff__{}" if a.names["coeff"] in a.case.lists else "coeff[{}]"
        weight = a.either(f"{rounded}({weight})", weight)
        terms = [f"{rounded}({member} * {weight.format(k)})" for k, member in enumerate(members)]
    return _chain(a, step, terms)


def _where(a: Arguments) -> str:
    require(a.dtype("condition").name in ("bool", "uint8", "int8"), tr("the condition must be boolean"))
    return "where(condition, x, other)"


def _lerp(a: Arguments) -> str:
    near_start = "x + weight * (end - x)"
    return a.either(near_start, f"where(abs(weight) < 0.5, {near_start}, end - (end - x) * (1 - weight))")


def _log_sigmoid(a: Arguments) -> str:
    """PyTorch and CANN subtract from `minimum(x, 0)`, which gives +0 where the exponential underflows."""
    held = "float64" if a.out.dtype.itemsize == 8 else "float32"
    return a.either("-logaddexp(-x, 0)", f"0 - {held}(logaddexp(-x, 0))")


def _keras_momentum(a: Arguments) -> str:
    step = "v * momentum - lr * grad" if a.flag("usenesterov") else "v"
    return f"v = accum * momentum - lr * grad; x + ({step}), v"


def _copying(role: str) -> Callable[[Arguments], str]:
    def formula(a: Arguments) -> str:
        spreads = isinstance(a.given(role), Tensor) and a.shape(role) != a.out.shape
        return f"broadcast_to({role}, {a.out.shape})" if spreads else role

    return formula


def _isclose(a: Arguments) -> str:
    near = "(x == other) | isfinite(x - other) & (abs(x - other) <= atol + rtol * abs(other))"
    return f"{near} | isnan(x) & isnan(other)" if a.flag("equalnan") else near


def _right_shift(a: Arguments) -> str:
    """CANN keeps the count within the width, as TensorFlow does, so a negative count leaves `x` as it is."""
    clamped = f"x >> clip(other, 0, {8 * a.dtype().itemsize - 1})"
    return a.either("x >> other", clamped) if a.on_ascend else "x >> other"


def _prelu(a: Arguments) -> str:
    slope = "weight" if a.framework == "onnx" or a.rank() < 2 else a.along("weight", 1, a.rank())
    return f"where(x > 0, x, {slope} * x)"


def _halves(a: Arguments, text: str) -> str:
    axis = a.axis()
    half, before = a.shape()[axis] // 2, ":, " * axis
    return text.format(f"x[{before}:{half}]", f"x[{before}{half}:]")


def _plain(name: str, formula: str, frameworks: str = "aclnn,cann,torch,onnx", torch: str = "") -> Operator:
    """A function of one operand that every one of `frameworks` calls by this name."""
    names = {framework: name if framework == "torch" else name.title() for framework in frameworks.split(",")}
    return Operator(name, formula, **names | ({"torch": f"{name}|{torch}"} if torch else {}))


def _comparison(name: str, symbol: str, short: str, cann: str, onnx: str) -> Operator:
    aclnn = f"{short.title()}Tensor{_PAIR}; {short.title()}Scalar{_WITH_SCALAR}"
    torch = f"{short}|{name}" if name != "equal" else short  # torch.equal compares whole tensors
    return Operator(
        name, _against_scalar(f"x {symbol} {{}}"), aclnn, cann + _PAIR, torch + _PAIR, onnx and onnx + _PAIR
    )


def _bitwise(name: str, symbol: str) -> Operator:
    title = f"Bitwise{name.title()}"
    aclnn, torch = f"{title}Tensor{_PAIR}; {title}Scalar{_WITH_SCALAR}", f"bitwise_{name}|__{name}__{_PAIR}"
    return Operator(f"bitwise_{name}", f"x {symbol} other", aclnn, title + _PAIR, torch, title + _PAIR)


def _logical(name: str) -> Operator:
    title, torch = f"Logical{name.title()}{_PAIR}", f"logical_{name}{_PAIR}"
    return Operator(f"logical_{name}", f"logical_{name}(x, other)", title, title, torch, name.title() + _PAIR)


# fmt: off
OPERATORS = (
    Operator("add", "x + alpha * other",
             "Add(x, other, $alpha=1); Adds(x, $other, $alpha=1); AddV3($self:x, other, $alpha=1)",
             "Add|AddV2(x, other); Adds(x, value:other); Axpy|AxpyV2(x, other, alpha);"
             "AssignAdd(ref:x, value:other, use_locking=False) -> ref", "add(x, other, alpha=1)", "Add(x, other)"),
    Operator("sub", "x - alpha * other", "Sub(x, other, $alpha=1); Subs(x, $other, $alpha=1)",
             "Sub(x, other); AssignSub(var:x, value:other, use_locking=False) -> var",
             "sub|subtract(x, other, alpha=1)", "Sub(x, other)"),
    Operator("rsub", "other - alpha * x", "Rsub(x, other, $alpha=1); Rsubs(x, $other, $alpha=1)", "",
             "rsub(x, other, alpha=1)"),
    Operator("mul", "x * other", "Mul(x, other); Muls(x, $other)", "Mul(x, other); Muls(x, value:other)",
             "mul|multiply(x, other)", "Mul(x, other)"),
    Operator("div", _divide, "Div(x, other); Divs(x, $other); DivMod(x, other, #mode); DivMods(x, $other, #mode)",
             "Div|RealDiv(x, other)",
             "div|divide(x, other, rounding_mode:mode=None); true_divide|__truediv__(x, other)", "Div(x, other)"),
    Operator("floor_divide", lambda a: _whole_quotient(a, "floor"),
             "FloorDivide(x, other); FloorDivides(x, $other)", "FloorDiv(x, other)",
             "floor_divide|__floordiv__(x, other)"),
    Operator("trunc_divide", lambda a: _whole_quotient(a, "trunc"), "", "TruncateDiv(x, other)"),
    Operator("div_no_nan", "where(other == 0, 0, x / other)", "", "DivNoNan(x, other)"),
    Operator("remainder", lambda a: ("fmod(x, {})" if a.flag("fmod") else "x % {}").format(_divisor(a)),
             "RemainderTensorTensor(x, other); RemainderTensorScalar(x, $other); RemainderScalarTensor($self:x, other)",
             "FloorMod(x, other)", "remainder|__mod__(x, other)", "Mod(x, other, fmod=0)"),
    Operator("fmod", lambda a: f"fmod(x, {_divisor(a)})", "FmodTensor(x, other); FmodScalar(x, $other)",
             "Mod|TruncateMod(x, other)", "fmod(x, other)"),
    Operator("pow", "x ** other", "PowTensorTensor(x, exponent:other); PowTensorScalar(x, $exponent:other);"
             "PowScalarTensor($self:x, exponent:other)",
             "Pow|Pows(x, other)", "pow(x, exponent:other)", "Pow(x, Y:other) -> Z"),
    Operator("maximum", "maximum(x, other)", "Maximum" + _PAIR, "Maximum" + _PAIR, "maximum" + _PAIR),
    Operator("minimum", "minimum(x, other)", "Minimum" + _PAIR, "Minimum" + _PAIR, "minimum" + _PAIR),
    Operator("fmax", "fmax(x, other)", torch="fmax" + _PAIR),
    Operator("fmin", "fmin(x, other)", torch="fmin" + _PAIR),
    Operator("atan2", "arctan2(x, other)", "Atan2" + _PAIR, "Atan2" + _PAIR, "atan2|arctan2" + _PAIR),
    Operator("hypot", "hypot(x, other)", torch="hypot" + _PAIR),
    Operator("copysign", "copysign(x, other)", torch="copysign" + _PAIR),
    Operator("gcd", "gcd(x, other)", "Gcd" + _PAIR, "Gcd" + _PAIR, "gcd" + _PAIR),
    Operator("logaddexp", "logaddexp(x, other)", "LogAddExp" + _PAIR, "", "logaddexp" + _PAIR),
    Operator("xlogy", "where((x == 0) & ~isnan(other), 0, x * log(other))",
             "XLogYTensor(x, other); XLogYScalarOther(x, $other); XLogYScalarSelf($self:x, other)", "",
             "xlogy" + _PAIR),
    Operator("squared_difference", "square(x - other)", "", "SquaredDifference" + _PAIR),
    Operator("addcmul", "x + value * tensor1 * tensor2", "Addcmul(x, tensor1, tensor2, $value=1)",
             "Addcmul(input_data:x, x1:tensor1, x2:tensor2, value)", "addcmul(x, tensor1, tensor2, value=1)"),
    Operator("addcdiv", "x + value * tensor1 / tensor2", "Addcdiv(x, tensor1, tensor2, $value=1)",
             "Addcdiv(input_data:x, x1:tensor1, x2:tensor2, value)", "addcdiv(x, tensor1, tensor2, value=1)"),
    Operator("lerp", _lerp, "Lerp(x, end, weight); Lerps(x, end, $weight)", "Lerp(start:x, end, weight)",
             "lerp(x, end, weight)"),
    Operator("keras_momentum", _keras_momentum, "", "ApplyKerasMomentum(var:x, accum, lr, grad, momentum,"
             "use_locking=False, use_nesterov=False) -> var, accum"),
    Operator("clamp", _clamp,
             "Clamp(x, $clipValueMin=None, $clipValueMax=None); ClampTensor(x, clipValueMin=None, clipValueMax=None);"
             "ClampMin(x, $clipValueMin); ClampMinTensor(x, clipValueMin); ClampMax(x, $clipValueMax);"
             "ClampMaxTensor(x, max); Hardtanh(x, $clipValueMin=-1.0, $clipValueMax=1.0)",
             "ClipByValue|ClipByValueV2(x, clip_value_min, clip_value_max)",
             "clamp|clip(x, min=None, max=None); clamp_min(x, min); clamp_max(x, max);"
             "hardtanh(x, min_val:min=-1.0, max_val:max=1.0, inplace:_=False)", "Clip(input:x, min=None, max=None)"),
    Operator("where", _where, "SWhere(condition, x, other)",
             "SelectV2(condition, then:x, otherwise:other) -> result",
             "where(condition, x, other); where(x, condition, other)",
             "Where(condition, X:x, Y:other) -> output"),
    Operator("masked_fill", "where(mask, value, x)",
             "MaskedFillScalar(x, mask, $value); MaskedFillTensor(x, mask, value)",
             "MaskedFill(x, mask, value)", "masked_fill(x, mask, value)"),
    Operator("nan_to_num", _nan_to_num, "NanToNum(x, #nan:fill, #posinf, #neginf)",
             "NanToNum(x, nan:fill, posinf, neginf)", "nan_to_num(x, nan:fill=None, posinf=None, neginf=None)"),
    Operator("cast", _cast, "Cast(x, #dtype:_=None)", "Cast(x, dst_type:_=None)",
             "to|_to_copy|type|type_as(x, dtype:_=None, non_blocking:_=False, copy:_=False);"
             "float|half|bfloat16|int|long",
             "Cast(input:x, to:_=None, saturate=1)"),
    Operator("copy", _copying("x"), "Copy(selfRef:_, src:x)", 
             "Identity|TensorMove; Assign(ref:_, value:x, validate_shape:_=True, use_locking=False)",
             "clone|contiguous(x, memory_format:_=None); copy(input:_, src:x, non_blocking:_=False)", "Identity"),
    Operator("fill", _copying("value"), "FillScalar(selfRef:_, $value); FillTensor(selfRef:_, value)",
             "Fills(x:_, value)", "fill(input:_, value)"),
    Operator("zero", "0", "Zero(selfRef:_)", "ZerosLike(x:_)", "zero|zeros_like(input:_)"),
    Operator("eltwise", _eltwise, "Eltwise(*inputs:x, mode=1, @coeff=())", "Eltwise(*x:x, N=None, mode=1, coeff=())"),
    Operator("add_n", lambda a: _chain(a, "{} + {}"), "AddN|Sum(*tensors:x)", "AddN|AccumulateNV2(*x:x, N:_=None)", "",
             "Sum(*data:x)"),
    Operator("max_n", lambda a: _chain(a, "maximum({}, {})"), "MaxN(*tensors:x)", onnx="Max(*data:x)"),
    Operator("min_n", lambda a: _chain(a, "minimum({}, {})"), "MinN(*tensors:x)", onnx="Min(*data:x)"),
    _comparison("equal", "==", "eq", "Equal", "Equal"),
    _comparison("not_equal", "!=", "ne", "NotEqual", ""),
    _comparison("less", "<", "lt", "Less", "Less"),
    _comparison("less_equal", "<=", "le", "LessEqual", "LessOrEqual"),
    _comparison("greater", ">", "gt", "Greater", "Greater"),
    _comparison("greater_equal", ">=", "ge", "GreaterEqual", "GreaterOrEqual"),
    Operator("isclose", _isclose, "IsClose(x, other, #rtol, #atol, #equalNan)",
             "IsClose(x, other, rtol=1e-5, atol=1e-8, equal_nan=False)",
             "isclose(x, other, rtol=1e-5, atol=1e-8, equal_nan=False)"),
    _bitwise("and", "&"), _bitwise("or", "|"), _bitwise("xor", "^"),
    _logical("and"), _logical("or"), _logical("xor"),
    Operator("bitwise_not", "~x", "BitwiseNot", "Invert", "bitwise_not|__invert__", "BitwiseNot"),
    Operator("logical_not", "logical_not(x)", "LogicalNot", "LogicalNot", "logical_not", "Not"),
    Operator("left_shift", "x << other", "LeftShift(x, shiftBits:other); LeftShifts(x, $shiftBits:other)",
             "LeftShift(x, y:other) -> z", "bitwise_left_shift|__lshift__" + _PAIR),
    Operator("right_shift", _right_shift, "RightShift(x, shiftBits:other)", "RightShift(x, y:other) -> z",
             "bitwise_right_shift|__rshift__" + _PAIR),
    Operator("isnan", "isnan(x)", "", "IsNan", "isnan", "IsNaN"),
    Operator("isinf", "isinf(x)", "IsInf", "IsInf", "isinf", "IsInf(x, detect_negative=1, detect_positive=1)"),
    Operator("isfinite", "isfinite(x)", "IsFinite", "IsFinite", "isfinite"),
    Operator("exp", _exp, "Exp", "Exp" + _CAFFE, "exp", "Exp"),
    Operator("log", _log, "Log", "Log" + _CAFFE, "log", "Log"),
    Operator("round", _round, "Round; RoundDecimals(x, #decimals)", "Rint; Round(x, decimals=0)",
             "round(x, decimals=0)", "Round"),
    Operator("sign", lambda a: "sign(x)" if a.whole("x") else a.either("where(isnan(x), 0, sign(x))", "sign(x)"),
             "Sign", "Sign", "sign|sgn", "Sign"),
    _plain("abs", "abs(x)", torch="absolute"),
    _plain("neg", "-x", torch="negative"),
    _plain("reciprocal", "1 / x"),
    *(_plain(name, f"{name}(x)") for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "sigmoid")),
    *(_plain(name, f"{name}(x)") for name in ("floor", "ceil")),
    *(_plain(name, f"{name}(x)", torch=f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "acosh",
                                                                      "atanh")),
    *(_plain(name, f"{name}(x)", "aclnn,cann,torch") for name in ("rsqrt", "square", "expm1", "erfc", "erfinv")),
    *(_plain(name, f"{name}(x)", "aclnn,cann,torch") for name in ("trunc", "signbit", "lgamma", "digamma")),
    *(_plain(name, f"{name}(x)", "aclnn,torch") for name in ("exp2", "log2", "log10")),
    Operator("log1p", "log1p(x)", "Log1p", "Log1p", "log1p"),
    _plain("frac", "x - trunc(x)", "aclnn,torch"),
    Operator("relu", "relu(x)", "Relu", "Relu", "relu(x, inplace:_=False)", "Relu"),
    Operator("relu6", "clip(x, 0, 6)", "", "Relu6", "relu6(x, inplace:_=False)"),
    Operator("leaky_relu", "where(x > 0, x, slope * x)", "LeakyRelu(x, $negativeSlope:slope=0.01)",
             "LeakyRelu(x, negative_slope:slope=0.0)", "leaky_relu(x, negative_slope:slope=0.01, inplace:_=False)",
             "LeakyRelu(x, alpha:slope=0.01)"),
    Operator("prelu", _prelu, "Prelu(x, weight)", "PRelu(x, weight)", "prelu(x, weight)", "PRelu(x, slope:weight)"),
    Operator("elu", _exponential_unit("scale * where(x > 0, x, alpha * {})", "x * inputscale"),
             "Elu(x, $alpha=1, $scale=1, $inputScale=1)",
             "Elu(x, alpha=1, scale=1, input_scale=1)", "elu(x, alpha=1, inplace:_=False)", "Elu(x, alpha=1)"),
    Operator("celu", _exponential_unit("where(x > 0, x, alpha * {})", "x / alpha"), "Celu(x, $alpha=1)",
             "CeluV2(x, alpha=1)", "celu(x, alpha=1, inplace:_=False)", "Celu(x, alpha=1)"),
    Operator("selu", _exponential_unit("1.0507009873554805 * where(x > 0, x, 1.6732632423543772 * {})", "x"),
             "Selu", "Selu", "selu(x, inplace:_=False)", "Selu"),
    Operator("gelu", _gelu, "Gelu; GeluV2(x:x, #approximate) -> y", "Gelu; GeluV2(x, approximate='none')",
             "gelu(x, approximate='none')", "Gelu(x, approximate='none')"),
    Operator("fast_gelu", "x * sigmoid(1.702 * x)", "FastGelu", "FastGelu"),
    Operator("silu", "x * sigmoid(beta * x)", "Silu; Swish(x, $betaOptional=1)", "Swish(x, scale:beta=1)",
             "silu(x, inplace:_=False)"),
    Operator("mish", "x * tanh(logaddexp(x, 0))", "Mish", "Mish", "mish(x, inplace:_=False)", "Mish"),
    Operator("softplus", _softplus, "Softplus(x, $beta=1, $threshold=20)",
             "Softplus; SoftplusV2(x, beta=1, threshold=20)", "softplus(x, beta=1, threshold=20)", "Softplus"),
    Operator("softsign", "x / (1 + abs(x))", "", "Softsign", "softsign", "Softsign"),
    Operator("log_sigmoid", _log_sigmoid, "LogSigmoid", "LogSigmoid", "logsigmoid"),
    Operator("hardsigmoid",
             lambda a: "clip(alpha * x + beta, 0, 1)" if a.parameter("alpha") else "clip(x + 3, 0, 6) / 6",
             "Hardsigmoid", f"HardSigmoid(x, alpha={1 / 6}, beta=0.5)", "hardsigmoid(x, inplace:_=False)",
             "HardSigmoid(x, alpha=0.2, beta=0.5)"),
    Operator("hardswish", "x * clip(x + 3, 0, 6) / 6", "Hardswish", "HardSwish", "hardswish(x, inplace:_=False)",
             "HardSwish"),
    Operator("hardshrink", lambda a: f"where(abs(x) <= {a.like_x('lambd')}, 0, x)", "Hardshrink(x, $lambd=0.5)",
             "HardShrink(x, lambd=0.5)", "hardshrink(x, lambd=0.5)"),
    Operator("softshrink", "x - clip(x, -lambd, lambd)", "Softshrink(x, $lambd=0.5)", "SoftShrink(x, lambd=0.5)",
             "softshrink(x, lambd=0.5)"),
    Operator("threshold", lambda a: "where(x <= {}, value, x)".format(a.either(a.like_x("threshold"), "threshold")),
             "Threshold(x, $threshold, $value)", "ThresholdV2(x, threshold, value=0)",
             "threshold(x, threshold, value, inplace:_=False)"),
    Operator("glu", lambda a: _halves(a, "{} * sigmoid({})"), "Glu(x, dim=-1)", "GLU(x, dim=-1)", "glu(x, dim=-1)"),
    Operator("swiglu", lambda a: _halves(a, "silu({}) * {}"), "SwiGlu(x:x, dim=-1)", "SwiGlu(x, dim=-1)",
             "npu_swiglu(x, dim=-1)"),
)
# fmt: on
