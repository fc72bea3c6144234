"""The check that a value is where the default test begins to reject."""

import numpy as np
import pytest

import gofjax as gj

# Of the difference between p-values from the interval's 3,999 toys and the test's 9,999.
MONTE_CARLO = 0.012


def assert_on_the_edge(fit, name, end, level=0.95):
    alpha = 1 - level
    test = gj.lr_test(fit, {name: end})
    if test.pvalue_stderr is None:
        assert test.pvalue == pytest.approx(alpha, rel=1e-4), test
    elif abs(test.pvalue - alpha) > MONTE_CARLO:
        # The p-value of counts jumps, so it need only pass the level there.
        draws = test.null_distribution
        assert len(np.unique(draws.round(3))) < len(draws) / 10, test
        step = 0.03 * (end - fit.theta[fit.names.index(name)])
        inside, outside = (gj.lr_test(fit, {name: end + way * step}).pvalue for way in (-1, 1))
        assert inside > alpha - MONTE_CARLO and outside < alpha + MONTE_CARLO
