import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gofjax.engine.backends.numpy.program import NumpyProgram


@jax.jit
def small_and_large(x, table):
    return x + 1, lax.fori_loop(0, 3, lambda _, own: own @ own, table)


@pytest.mark.parametrize(("kept", "largest", "products"), [(0, 30, 0), (1, 900, 3 * 30**3)])
def test_work_that_no_result_needs_has_no_size(kept, largest, products):
    def function(x):
        return small_and_large(x, jnp.outer(x, x))[kept]

    extent = NumpyProgram(jax.make_jaxpr(function)(np.ones(30))).extent(())
    assert (extent.largest, extent.multiplications) == (largest, products)
