import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofjax.numerics.roots import root_between

SHAPES = {
    "smooth": lambda t: math.expm1(2 * t),
    "flat at the root": lambda t: t**3,
    "a jump": lambda t: math.copysign(1 + abs(t), t),
    "infinite beyond": lambda t: -t if t < 1e-3 else -math.inf,
    "steep at one end": lambda t: math.expm1(60 * t),
}


@pytest.mark.parametrize("name", SHAPES)
@given(root=st.floats(0.01, 0.99))
def test_the_root_is_found(name, root):
    calls = []

    def function(x):
        calls.append(x)
        return SHAPES[name](x - root)

    found = root_between(function, (0, 1), (function(0), function(1)))
    assert abs(found - root) < 1e-9
    assert name != "smooth" or len(calls) <= 10
