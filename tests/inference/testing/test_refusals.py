"""Bad input gets an error that names the cause."""

import gofjax as gj
from tests.refusals import LOC, TABLE, Y, aliased, counted, each_is_refused, measured, normal

test_refusals = each_is_refused(
    {
        "every coefficient free": lambda: gj.anova(gj.ols("y ~ x", TABLE, fixed={"x": 2})),
        "a proper, continuous": lambda: gj.bayes_factor(counted(), {"n": 1}, {}),
        "all continuous or all discrete": lambda: gj.compare_families(["normal", "poisson"], Y),
        "No family could be fitted": lambda: gj.compare_families(["gamma"], -Y),
        "of one parameter": lambda: gj.lr_test(normal(), LOC, alternative="less"),
        "costs nothing": lambda: gj.lr_test(aliased(), {"p[0]": 0}),
        "has no standard error": lambda: gj.wald_test(aliased(), {"p[0]": 0}),
        "Give them as a dict": lambda: gj.score_test(
            normal(), gj.fit_distribution("exponential", Y)
        ),
        "some of the free parameters": lambda: gj.lr_test(normal(), {}),
        "Pass the wider model first": lambda: gj.lr_test(normal(), normal()),
        "fit used 12 rows": lambda: gj.lr_test(normal(), counted()),
        'are for "pearson" and "deviance"': lambda: gj.gof(normal(), "ks", bins=4),
        "these are measurements": lambda: gj.gof(measured(), min_expected=5),
        "The fit leaves no degrees": lambda: gj.gof(normal(), bins=3, method="asymptotic"),
        "no table to use": lambda: gj.gof(normal(), lambda p, x: x.sum(), method="asymptotic"),
        "only where nothing was fitted": lambda: gj.gof(counted(), method="press"),
        "one scalar parameter": lambda: gj.upper_limit(aliased(), "p"),
        "that means no signal": lambda: gj.upper_limit(normal(), "loc"),
        'method="table" is for': lambda: gj.power(
            "normal", {"loc": 0}, LOC, sizes=9, tests="ks", method="table", n_resamples=100
        ),
        'method="asymptotic" is for': lambda: gj.power(
            "normal", {"loc": 0}, LOC, sizes=9, tests="ks", method="asymptotic"
        ),
        "only one for a one-sided": lambda: gj.power("normal", LOC, LOC, sizes=9, tests="lr less"),
        "data of one shape": lambda: gj.error_curve(normal(), counted()),
        "but expected has": lambda: gj.chisquare([1, 2], [1, 1, 1]),
        "rows and columns": lambda: gj.contingency([1, 2]),
        "no further constraints": lambda: gj.chisquare(
            [1, 2], [1, 2], statistic="deviance", method="press"
        ),
        "The counts leave no degrees": lambda: gj.contingency([[1, 2]]),
        "to test the totals too": lambda: gj.chisquare([1, 2], [2, 2]),
        "unknown constraints": lambda: gj.chisquare([1, 2, 3], [2, 2, 2], constraints=1),
    }
)
