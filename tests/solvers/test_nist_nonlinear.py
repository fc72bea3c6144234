import jax.numpy as jnp
import numpy as np
import pytest

import gofjax as gj
from tests.reference import digits, load

pytestmark = pytest.mark.usefixtures("both_ways")

NAMES = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2
Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 Rat43
Roszman1 Thurber""".split()
FUNCTIONS = {"exp": jnp.exp, "cos": jnp.cos, "sin": jnp.sin, "arctan": jnp.arctan, "pi": np.pi}


def problem(name):
    case = load("nist/nonlinear.json")[name]
    x, y = np.array(case["x"] if "x" in case else [case["x1"], case["x2"]]), np.array(case["y"])
    formula = case["model"]
    if name == "Nelson":
        x, y = x.reshape(2, -1) if len(x) == 2 else x.T, np.log(y)
        formula = formula.replace("x1", "x[0]").replace("x2", "x[1]")
    names = ", ".join(f"b{i + 1}" for i in range(len(case["start1"])))
    return eval(f"lambda x, {names}: {formula}", dict(FUNCTIONS)), x, y, case


@pytest.mark.parametrize("name", NAMES)
def test_certified_digits_from_both_starts(name):
    model, x, y, case = problem(name)
    for start in ("start1", "start2"):
        fit = gj.curve_fit(model, x, y, case[start])
        assert fit.success
        assert fit.df == case["dof"]
        assert digits(fit.theta, case["certified"]) >= 9
        if name != "Lanczos1":  # its residuals are rounding noise
            assert digits(fit.flat_stderr, case["certified_sd"]) >= 7
            assert digits(fit.chi2, case["rss"]) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BoxBOD", "MGH09", "MGH10", "MGH17", "Thurber"])
def test_units_change_nothing(name):
    model, x, y, case = problem(name)
    size = len(case["start1"])
    for factor in (1e-9, 1e9):
        for which in range(size + 2):
            units = np.where(np.arange(size + 2) == which, factor, 1.0)

            def rescaled(x, *b, units=units):
                u = jnp.asarray(units)
                return u[-1] * model(x / u[-2], *(b[i] / u[i] for i in range(size)))

            start = list(case["start1"] * units[:size])
            fit = gj.curve_fit(rescaled, x * units[-2], y * units[-1], start)
            assert digits(fit.theta / units[:size], case["certified"]) >= 9
            assert digits(fit.flat_stderr / units[:size], case["certified_sd"]) >= 7
