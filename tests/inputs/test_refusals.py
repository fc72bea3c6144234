"""Bad input gets an error that names the cause."""

import numpy as np

import gofjax as gj
from tests.refusals import AB, X, Y, curve, each_is_refused, line, normal

test_refusals = each_is_refused(
    {
        "key must be an integer": lambda: gj.bootstrap(normal(), key="a"),
        "must be one of 'raise'": lambda: curve(nan_policy="drop"),
        "a whole number of at least 2": lambda: gj.bootstrap(normal(), 2.5),
        "one probability between 0 and 1": lambda: gj.conf_int(normal(), 95),
        "must be one column": lambda: gj.describe(np.ones((3, 3))),
        "has 3 rows but data has 12": lambda: gj.describe(Y, weights=[1, 2, 3]),
        "rectangular array": lambda: gj.describe([[1, 2], [3]]),
        "it holds text": lambda: gj.describe(np.array([1, "a"], object)),
        "p0 holds no parameters": lambda: gj.mle(line, Y, {}),
        "p0 must hold real numbers": lambda: gj.mle(line, Y, {"a": "one"}),
        "outside its bounds": lambda: curve(bounds={"a": (1, 2)}),
        "must be (low, high)": lambda: curve(bounds={"a": (1, 2, 3)}),
        "low must be below high": lambda: curve(bounds={"a": (2, 1)}),
        "Give a finite value": lambda: curve(p0=[np.nan, 1]),
        "but the parameter has": lambda: curve(fixed={"a": [1, 2]}),
        "but the free parameters are": lambda: gj.scan(normal(), {"c": [1]}),
        "bounds names 'c'": lambda: curve(bounds={"c": (0, 1)}),
        "must be a dict by parameter name": lambda: curve(bounds=[(0, 1), (0, 1)]),
        "where it needs a pair": lambda: gj.mle(line, Y, [0.0, [1.0]], bounds=3),
        "p0 has 3 values": lambda: curve(p0=[1, 2, 3]),
        "is None": lambda: curve(p0={"a": None, "b": 1}),
        "the model must be a function": lambda: gj.curve_fit("a + b * x", X, Y, AB),
        "Give p0": lambda: curve(p0=None),
        "p0 names 'c'": lambda: curve(p0=AB | {"c": 1}),
        "no starting value for b": lambda: curve(p0={"a": 1}),
        "branches in Python": lambda: gj.curve_fit(lambda x, a: x if a > 0 else -x, X, Y, [1.0]),
        "name values that pick out one": lambda: gj.describe(Y).row(statistic="mode"),
    }
)
