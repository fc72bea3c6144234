"""Bad input gets an error that names the cause."""

import numpy as np

import gofjax as gj
from tests.refusals import X, Y, aliased, each_is_refused, linear, normal

test_refusals = each_is_refused(
    {
        "needs independent rows": lambda: gj.jackknife(
            gj.fit_histogram("exponential", [9, 4, 1], [0, 1, 2, 3])
        ),
        "at least two rows, or clusters": lambda: gj.bootstrap(normal(), clusters=np.zeros(12)),
        "excludes clusters and strata": lambda: gj.bootstrap(normal(), block=2, strata=X > 0.5),
        "at most half": lambda: gj.bootstrap(normal(), block=7),
        "within one of the strata": lambda: gj.bootstrap(
            normal(), clusters=X > 0.5, strata=X > 0.2
        ),
        "table of frequencies is not": lambda: gj.bootstrap(
            gj.fit_distribution("normal", Y, weights=1 + 0 * X), block=2
        ),
        "do not apply to": lambda: gj.bootstrap(normal(), kind="parametric", block=2),
        "cannot be swapped": lambda: gj.bootstrap(linear(), kind="residuals", clusters=X > 0.5),
        "needs the original draws": lambda: (
            gj.bootstrap(normal(), 9).saved().conf_int(method="studentized")
        ),
        "intervals only": lambda: gj.posterior(normal(), 9).conf_int(method="bca"),
        "values must give": lambda: gj.region(normal(), ["loc"], method="wald").contains(
            {"scale": 1}
        ),
        "has no standard error": lambda: gj.region(aliased(), ["p[0]"], method="wald"),
        "posterior is improper": lambda: gj.posterior(aliased()),
        "rules out all": lambda: gj.posterior(normal(), 9, log_prior=lambda p: -np.inf),
        "points must give": lambda: gj.scan(normal(), {"loc": []}),
        "takes two columns": lambda: gj.bootstrap(Y, statistic="correlation"),
        "must be equally large": lambda: gj.bootstrap(Y, statistic="mean", clusters=X > 0.2),
        "pass paired=False": lambda: gj.bootstrap_statistic(np.dot, (Y, Y[:5])),
        "need paired=True": lambda: gj.bootstrap_statistic(np.dot, (Y, Y), paired=False, block=2),
        "is of one sample": lambda: gj.bootstrap_statistic("mean", (Y, Y), paired=False),
        "nothing to bootstrap": lambda: gj.bootstrap(Y, statistic=lambda x: x.sum() / 0),
        "two rows to resample": lambda: gj.bootstrap([1.0], statistic="mean"),
    }
)
