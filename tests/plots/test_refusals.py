"""Bad input gets an error that names the cause."""

import jax
import numpy as np

import gofjax as gj
from tests.refusals import (
    Y,
    censored,
    counted,
    each_is_refused,
    normal,
)

test_refusals = each_is_refused(
    {
        "Only a result of gofjax": lambda: gj.plot(Y),
        "Draw one of them": lambda: gj.plot(
            jax.tree.map(lambda a: np.stack([a, a]), gj.contingency([[900, 800], [7, 900]]))
        ),
        "or 2 of them": lambda: gj.plot(normal(), np.array([None] * 3)),
        "x must place each": lambda: gj.plot(counted(), x=[1, 2]),
        "for a fit to raw values": lambda: gj.plot_qq(counted()),
        "Every value is censored": lambda: gj.plot_pp(
            gj.fit_distribution(
                "normal", [1, 3], censored=[0, 1], lower=[-np.inf, 3], fixed={"scale": 1}
            )
        ),
        "no Kaplan-Meier curve": lambda: gj.plot(censored()),
        "cannot show censored": lambda: gj.plot_fit(censored()),
        "region of two parameters": lambda: gj.plot(gj.region(normal(), ["loc"], method="wald")),
        "names must pick": lambda: gj.plot_profiles(normal(), names=["c"]),
    }
)
