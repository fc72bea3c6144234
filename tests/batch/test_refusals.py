"""Bad input gets an error that names the cause."""

import jax

import gofjax as gj
from tests.refusals import (
    each_is_refused,
    normal,
)

test_refusals = each_is_refused(
    {
        "seeded with key=": lambda: gj.bootstrap(normal(), seed=1),
        "executor must be": lambda: gj.bootstrap(normal(), executor=4),
        "one key gives at most": lambda: gj.bootstrap(normal(), first=2**31 - 5),
        "first= picks a range": lambda: gj.jackknife(normal(), first=3),
        "work on the host": lambda: jax.jit(
            lambda fit: gj.bootstrap(fit, checkpoint="unused", key=0)
        )(normal()),
    }
)
