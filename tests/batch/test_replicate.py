import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from tests.reference import CONC, RATE, enzyme


@pytest.fixture(scope="module")
def fit():
    return gj.curve_fit(enzyme, CONC, RATE, [200, 0.1])


def test_same_key_same_replicates(fit, monkeypatch):
    def run(count=1000, **options):
        return gj.bootstrap(fit, count, kind="parametric", **options).values

    expected = run(key=3)
    assert len(np.unique(expected[:, 0])) == 1000
    assert_allclose(run(key=3, batch=7), expected, rtol=1e-10)
    assert_allclose(run(300, key=jax.random.key(3)), expected[:300], rtol=1e-10)
    assert_allclose(run(key=jax.random.PRNGKey(3)), expected, rtol=1e-10)
    assert_allclose(jax.jit(lambda: run(key=3))(), expected, rtol=1e-10)
    for threads in ("1", "5"):
        monkeypatch.setenv("GOFJAX_THREADS", threads)
        assert_allclose(run(key=3), expected, rtol=1e-10)
    assert not np.isin(run(key=4), expected).any()


def test_an_output_that_cannot_fit_is_refused_at_once(fit, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 2**15)
    with pytest.raises(ValueError, match="GB of memory"):
        gj.bootstrap(fit, 10**9, kind="parametric")
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        gj.bootstrap(fit, 10**12, kind="parametric")
