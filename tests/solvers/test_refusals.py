"""Bad input gets an error that names the cause."""

import jaxopt

from tests.refusals import (
    curve,
    each_is_refused,
)

test_refusals = each_is_refused(
    {
        "solver must be": lambda: curve(solver="lbfgs"),
        "would miss the constraint": lambda: curve(
            sigma=1, log_prior=lambda p: 0.0, solver=jaxopt.GaussNewton
        ),
    }
)
