"""Numbers as a reader wants them."""

import math

from gofjax.engine.base.records import Number

# Whole numbers below this print in full. Past the second, a logarithm's exponential is no float.
_LARGEST_PLAIN = 1e9
_LARGEST_LOG = 700
# The powers of ten that print with no exponent, and those that do so as whole numbers.
_PLAIN_POWERS = range(-4, 7)
_WHOLE_POWERS = range(16)


def number(value: Number, digits: int = 4) -> str:
    """`digits` significant figures, without an exponent for whole numbers of ordinary size."""
    value = float(value)
    if math.isnan(value):
        return "n/a"
    if 10 ** (digits - 1) <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def rounded_like(value: Number, error: Number) -> str:
    """`value` to the decimal place of the second significant figure of `error`."""
    value = float(value)
    error = float(error)
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return number(value, 6)
    place = int(f"{error:.1e}".split("e")[1]) - 1
    size = math.floor(math.log10(max(abs(value), error)))
    place = max(place, size - 15)
    value = round(value, -place) + 0.0  # adding zero turns -0.0 into 0.0
    if size in _PLAIN_POWERS or (size in _WHOLE_POWERS and place <= 0):
        return f"{value:.{max(-place, 0)}f}"
    return f"{value / 10.0**size:.{max(size - place, 0)}f}e{size:+03d}"


def exponential(log_value: Number, digits: int = 3) -> str:
    """A number from its logarithm, so that one beyond the range of floats still prints."""
    log_value = float(log_value)
    if not _LARGEST_LOG < abs(log_value) < math.inf:
        return number(math.exp(log_value), digits)
    power = math.floor(log_value / math.log(10))
    return f"{math.exp(log_value - power * math.log(10)):.1f}e{power}"


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def plural(count: Number, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    shown = f"{int(count):,}" if float(count).is_integer() else number(count)
    if count == 1:
        return f"{shown} {noun}"
    return f"{shown} {noun}s"
