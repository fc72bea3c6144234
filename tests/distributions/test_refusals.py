"""Bad input gets an error that names the cause."""

from scipy import stats

import gofjax as gj
from tests.refusals import Y, each_is_refused, normal

test_refusals = each_is_refused(
    {
        "family must be a gj.Family": lambda: gj.family("gauss?"),
        "must be a distribution": lambda: gj.bayes_factor(normal(), {"loc": 0}, {"loc": 3}),
        "can be shifted": lambda: gj.shifted("normal"),
        "two or more families": lambda: gj.mixture("normal", "poisson"),
        "bounds or support names": lambda: gj.custom_family(
            lambda x, s: -x / s, {"s": 1}, bounds={"t": (0, 1)}
        ),
        "needs a least value": lambda: gj.custom_family(
            lambda x, s: -x / s, {"s": 1}, discrete=True
        ),
        "total mass of": lambda: gj.custom_family(lambda x, s: -x / s, {"s": 2}, support=(0, None)),
        "params must be a dict": lambda: gj.families.normal.pdf(0, {"loc": 0}),
        "cannot be moved or stretched": lambda: gj.fit_distribution(stats.gamma(2, loc=1), Y),
    }
)
