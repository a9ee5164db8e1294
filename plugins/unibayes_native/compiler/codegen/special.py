"""exp, log and their kin in plain vector arithmetic, several times faster than a call per lane.

Each is good to a few units in the last place, and right at 0, infinities, NaN and subnormals.
"""

import functools
import math
from collections.abc import Callable, Sequence

from unibayes_native.compiler.codegen.foreign import libm, scipy_special
from unibayes_native.compiler.codegen.ir import INT, REAL, Function, Slot, Value

# log 2 in two parts; the first has few enough bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest integer in the low bits.
_BIAS, _MANTISSA = 1023, 2**52 - 1
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXPM1_SERIES = [1 / math.factorial(k) for k in range(1, 13)]
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(1, 10)]
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]
_SHIFT = 8

Unary = Callable[[Value], Value]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Σ coefficients[k] x^k, as even and odd halves that can run side by side."""
    square = x * x

    def horner(part: Sequence[float]) -> Value:
        return functools.reduce(lambda total, c: total * square + c, part[-2::-1], x.like(part[-1]))

    return horner(coefficients[::2]) + x * horner(coefficients[1::2])


def _vectors_only(scalar_form: Unary) -> Callable[[Unary], Unary]:
    """For one number, a library's routine is as fast, and quicker to compile."""
    return lambda inline: lambda x: scalar_form(x) if x.width == 1 else inline(x)


def out_of_line(name: str, body: Unary, x: Value) -> Value:
    """`body(x)` through a function of its own, which is emitted once for each width."""
    symbol = f"{name}{x.width}_lanes"
    if symbol not in x.code.module.functions:
        code = Function(x.code.module, symbol, x.type, (REAL, x.width))
        code.line(f"ret {body(code.parameters[0])}")
    return x.code.call(symbol, x, x)


def _at_least(x: Value, low: float) -> Value:
    return (x < low).choose(low, x)


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """k + offset, in the low bits of an integer, and exp(r), where x = k log 2 + r."""
    rounded = x * (1 / math.log(2)) + (_ROUNDER + offset)
    k = rounded - (_ROUNDER + offset)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    return rounded.cast("bitcast", INT), 1 + r * polynomial(r, _EXPM1_SERIES)


def _power_of_two(biased: Value) -> Value:
    return (biased << 52).cast("bitcast", REAL)


@_vectors_only(functools.partial(libm, "exp"))
def exp(x: Value) -> Value:
    exponent, mantissa = _reduce(_at_least((x > 710).choose(710, x), -746), 2 * _BIAS)
    # In two halves, so that overflow and gradual underflow come out of the products.
    half = exponent >> 1
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


@_vectors_only(lambda x: libm("exp", -abs(x)))
def decay(x: Value) -> Value:
    """exp(-|x|)."""
    exponent, mantissa = _reduce(_at_least(-abs(x), -746), _BIAS + 64)
    return mantissa * _power_of_two(exponent) * 2.0**-64


@_vectors_only(functools.partial(libm, "expm1"))
def expm1(x: Value) -> Value:
    return (abs(x) < 0.3).choose(x * polynomial(x, _EXPM1_SERIES), exp(x) - 1)


@_vectors_only(functools.partial(libm, "tanh"))
def tanh(x: Value) -> Value:
    below_one = expm1(-2 * abs(x))
    return (below_one / (below_one + 2)).intrinsic("copysign", x)


@_vectors_only(functools.partial(libm, "log"))
def log(x: Value) -> Value:
    # x = 2^k (1 + f) with 1 + f within a factor √2 of 1, and log(1 + f) = 2 atanh(f / (2 + f)).
    is_subnormal = x < 2.0**-1022
    bits = is_subnormal.choose(x * 2.0**64, x).cast("bitcast", INT) + (
        (_BIAS << 52) - _ROOT_HALF_BITS
    )
    exponent = ((bits >> 52) | ((_BIAS + 52) << 52)).cast("bitcast", REAL)
    k = exponent - is_subnormal.choose(2.0**52 + _BIAS + 64, 2.0**52 + _BIAS)
    f = ((bits & _MANTISSA) + _ROOT_HALF_BITS).cast("bitcast", REAL) - 1
    s = f / (2 + f)
    z = s * s
    value = k * _LN2_HIGH + (f - s * (f - z * polynomial(z, _ATANH_SERIES)) + k * _LN2_LOW)
    edge = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(value, edge)


@_vectors_only(functools.partial(libm, "log1p"))
def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) * (1 / rounded)  # The slope needs the same division.
    return log(rounded) + (abs(lost) < 1).choose(lost, 0.0)


def _shifted(x: Value) -> tuple[Value, Value, Value]:
    """z >= _SHIFT, and p = Γ(z) / Γ(x) with its derivative in x."""
    product, slope = x, x.like(1)
    for k in range(1, _SHIFT):
        product, slope = product * (x + k), slope * (x + k) + product
    is_small = x < _SHIFT
    return (
        is_small.choose(x + _SHIFT, x),
        is_small.choose(product, 1.0),
        is_small.choose(slope, 0.0),
    )


def _lgamma(x: Value) -> Value:
    z, product, _ = _shifted(x)
    w = 1 / z
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (z - 0.5) * log(z) - z + 0.5 * math.log(math.tau) + w * polynomial(w * w, series)
    return stirling - log(product)


def _digamma(x: Value) -> Value:
    z, product, slope = _shifted(x)
    w = 1 / z
    series = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    return log(z) - 0.5 * w - w * w * polynomial(w * w, series) - slope / product


def _for_positives(name: str, inline: Unary) -> Unary:
    """`inline` for ordinary positive numbers, and SciPy's `name` for a vector with any other."""

    def body(x: Value) -> Value:
        result = Slot(inline(x))
        is_ordinary = (x > 1e-300) & (x < 1e300)
        with x.code.rarely(~is_ordinary.all()):
            result.set(is_ordinary.choose(result.get(), scipy_special(name, x)))
        return result.get()

    return lambda x: scipy_special(name, x) if x.width == 1 else out_of_line(name, body, x)


lgamma = _for_positives("gammaln", _lgamma)
digamma = _for_positives("psi", _digamma)


def zeta(s: Value, x: Value) -> Value:
    """Hurwitz's zeta for x > 0, by the Euler-Maclaurin formula. Only Hessians need it."""
    code, terms = x.code, 16
    total, z = Slot(x.like(0)), Slot(x)
    with code.loop(code.constant(terms, INT)):
        total.set(total.get() + libm("pow", z.get(), -s))
        z.set(z.get() + 1)
    end = z.get()
    tail, rising = end / (s - 1) + 0.5, s / end
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail = tail + rising * (bernoulli / math.factorial(2 * k))
        rising = rising * (s + (2 * k - 1)) * (s + 2 * k) / (end * end)
    return total.get() + tail * libm("pow", end, -s)
