"""Operations on each element, with XLA's answers where NumPy's differ."""

import functools
import math
from typing import Any

import numpy as np
from jax import lax

from gofjax.engine.backends.numpy.rules.operation import ELEMENTWISE, Function, Operation, rule
from gofjax.engine.backends.numpy.rules.subnormals import flushed
from gofjax.engine.graph.traits import Unsupported

_UFUNCS: dict[str, Function] = {
    name: getattr(np, name)
    for name in """abs acos acosh add asin asinh atan atan2 atanh cbrt ceil cos cosh exp exp2 expm1
    floor log log2 log1p nextafter sign sin sinh sqrt square tan tanh""".split()
} | {
    "add_any": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "is_finite": np.isfinite,
    "shift_left": np.left_shift,
    "mul": np.multiply,
    "fmuladd": lambda a, b, c: a * b + c,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "exp2m1": lambda x: np.where(abs(x) < 1, np.expm1(x * math.log(2)), np.exp2(x) - 1),
    "log2p1": lambda x: np.log1p(x) / math.log(2),
    "asinpi": lambda x: np.asin(x) / math.pi,
    "acospi": lambda x: np.acos(x) / math.pi,
    "atanpi": lambda x: np.atan(x) / math.pi,
    "atan2pi": lambda y, x: np.atan2(y, x) / math.pi,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "lt_to": lambda a, b: in_total_order(a) < in_total_order(b),
    "le_to": lambda a, b: in_total_order(a) <= in_total_order(b),
}
_SPECIAL = {
    "digamma": "digamma",
    "erf": "erf",
    "erfc": "erfc",
    "erf_inv": "erfinv",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "bessel_i0e": "i0e",
    "bessel_i1e": "i1e",
    "regularized_incomplete_beta": "betainc",
}
# Below this many elements, looking for a shortcut costs more than it saves.
_FEW = 256


elementwise = functools.partial(rule, table=ELEMENTWISE)


def always(function: Function, op: Operation) -> Function:
    return function


def _special(name: str, op: Operation) -> Function:
    def call(*operands: np.ndarray) -> np.ndarray:
        first = operands[0]
        if name in ("erf", "erfc") and first.size <= _FEW // 4:  # scipy is slow to import
            values = list(map(getattr(math, name), first.ravel().tolist()))
            return flushed(np.array(values, first.dtype).reshape(first.shape))
        from scipy import special

        return flushed(getattr(special, name)(*operands))  # scipy hides its underflows

    return call


ELEMENTWISE.update({name: functools.partial(always, f) for name, f in _UFUNCS.items()})
ELEMENTWISE.update({name: functools.partial(_special, f) for name, f in _SPECIAL.items()})


def in_total_order(x: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats, with -0 before 0 and NaN at the ends."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@elementwise("lgamma")
def _lgamma(op: Operation) -> Function:
    gammaln = _special("gammaln", op)
    return lambda x: np.where(x == -np.inf, -x, gammaln(x))


@elementwise("polygamma")
def _polygamma(op: Operation) -> Function:
    polygamma = _special("polygamma", op)
    return lambda order, x: polygamma(order, x).astype(op.dtype, copy=False)


def _sin_pi(x: np.ndarray) -> np.ndarray:
    """sin(πx), with the argument reduced exactly, so that it is 0 at whole numbers."""
    turn = np.fmod(abs(x), 2)
    half = np.rint(turn)
    return np.sin(math.pi * np.where(half == 1, half - turn, turn - half)) * np.copysign(1, x)


def _cos_pi(x: np.ndarray) -> np.ndarray:
    turn = np.fmod(abs(x), 2)
    return np.sin(math.pi * (0.5 - np.minimum(turn, 2 - turn)))


ELEMENTWISE["sinpi"] = functools.partial(always, _sin_pi)
ELEMENTWISE["cospi"] = functools.partial(always, _cos_pi)
ELEMENTWISE["tanpi"] = functools.partial(always, lambda x: _sin_pi(x) / _cos_pi(x))


@elementwise("polynomial")
def _polynomial(op: Operation) -> Function:
    def horner(x: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
        """The constant term comes first."""
        return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))

    return horner


@elementwise("div")
def _divide(op: Operation) -> Function:
    if op.dtype.kind == "f":
        return np.divide
    every_bit = ~op.dtype.type(0)
    return lambda a, b: np.where(b == 0, every_bit, (a - np.fmod(a, b)) // b)


@elementwise("rem")
def _remainder(op: Operation) -> Function:
    if op.dtype.kind == "f":
        return np.fmod
    return lambda a, b: np.where(b == 0, a, np.fmod(a, b))


@elementwise("pow")
def _power(op: Operation) -> Function:
    exactly = functools.partial(np.power, dtype=op.dtype, casting="unsafe")
    if op.dtypes != [np.float64, np.float64]:
        return exactly

    def power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
        """Many lanes take the form that a kernel does, in which they may share the logarithm."""
        in_lanes = base.shape[-1] > 1 or exponent.shape[-1] > 1
        if not in_lanes or exponent.size == 1 or np.broadcast(base, exponent).size < 4 * _FEW:
            return exactly(base, exponent)
        if not (base.min() > 0 and base.max() < np.inf):
            return exactly(base, exponent)
        found = np.exp(exponent * np.log(base))
        return found if np.isfinite(exponent).all() else np.where(base == 1, 1, found)

    return power


@elementwise("integer_pow")
def _integer_power(op: Operation) -> Function:
    def power(x: np.ndarray, n: int) -> np.ndarray:
        if n < 2:
            if n == 1:
                return x
            if n == 0:
                return np.ones_like(x)
            return 1 / power(x, -n)
        if n % 2:
            return np.square(power(x, n // 2)) * x
        return np.square(power(x, n // 2))

    n = op.options["y"]
    if n == 2:
        return np.square
    return lambda x: power(x, n)


@elementwise("round")
def _round(op: Operation) -> Function:
    if op.options["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint
    return lambda x: np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _right_shift(kind: str, op: Operation) -> Function:
    dtype = op.dtype
    taken_as = f"{kind}{op.dtype.itemsize}"
    if dtype.kind == kind:
        return np.right_shift
    return lambda x, by: (x.view(taken_as) >> by.view(taken_as)).view(dtype)


ELEMENTWISE["shift_right_logical"] = functools.partial(_right_shift, "u")
ELEMENTWISE["shift_right_arithmetic"] = functools.partial(_right_shift, "i")


@elementwise("select_n")
def _select(op: Operation) -> Function:
    if op.dtypes[0].kind == "b":
        return _either
    return lambda which, *cases: np.choose(which, cases)


def _either(which: np.ndarray, no: np.ndarray, yes: np.ndarray) -> np.ndarray:
    """Most choices guard against a rare case, and so fall the same way for every element."""
    if which.size == 1:
        return yes if which.item() else no
    if max(which.size, no.size, yes.size) >= _FEW:
        count = np.count_nonzero(which)
        if count in (0, which.size):
            return yes if count else no
    return np.where(which, yes, no)


@elementwise("convert_element_type")
def _convert(op: Operation) -> Function:
    dtype = op.dtype
    if not (op.dtypes[0].kind == "f" and dtype.kind in "iu"):
        return lambda x: x.astype(dtype)
    limits: Any = np.iinfo(dtype)
    least = dtype.type(limits.min)
    most = dtype.type(limits.max)

    def saturating(x: np.ndarray) -> np.ndarray:
        whole = x.astype(dtype)
        if x.size and x.min() > least and x.max() < most:
            return whole
        return np.select([x <= least, x >= most, x == x], [least, most, whole], dtype.type(0))

    return saturating


@elementwise("bitcast_convert_type")
def _bitcast(op: Operation) -> Function:
    if op.dtype.itemsize != op.dtypes[0].itemsize:
        raise Unsupported("a cast to another width")
    return lambda x: x.view(op.dtype)
