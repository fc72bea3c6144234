"""Each public analysis of a fit, with its defaults. One that a model cannot have is refused."""

import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import gofjax as gj


def _name(fit):
    """A slope of a regression, or else the first parameter."""
    return "x1" if "x1" in fit.names else fit.names[0]


def _moved(fit, errors):
    i = fit.names.index(_name(fit))
    return {_name(fit): float(fit.theta[i] + errors * fit.flat_stderr[i])}


def _pair(fit):
    return list(fit.names[-2:])


def _derived(params):
    values = ravel_pytree(params)[0]
    return values[0] * jnp.exp(values[-1] / 10)


def _grid(fit):
    ends = zip(_pair(fit), fit.theta[-2:], fit.flat_stderr[-2:], strict=True)
    return {name: value + error * np.linspace(-1, 1, 20) for name, value, error in ends}


def _plotted(plot):
    def draw(fit):
        import matplotlib

        matplotlib.use("agg")
        return plot(fit)

    return draw


ANALYSES = {
    "fit": None,
    "gof": lambda fit: gj.gof(fit),
    "anova": lambda fit: gj.anova(fit),
    "ratios": lambda fit: gj.regression(fit, ratios=True),
    "lr_test": lambda fit: gj.lr_test(fit, _moved(fit, 2)),
    "far_lr_test": lambda fit: gj.lr_test(fit, _moved(fit, 8)),
    "score_test": lambda fit: gj.score_test(fit, _moved(fit, 1)),
    "wald_test": lambda fit: gj.wald_test(fit, _moved(fit, 1)),
    "conf_int": lambda fit: gj.conf_int(fit),
    "region": lambda fit: gj.region(fit, _pair(fit)),
    "scan": lambda fit: gj.scan(fit, _grid(fit)),
    "propagate": lambda fit: gj.propagate(fit, _derived),
    "predict": lambda fit: gj.predict(fit),
    "bootstrap": lambda fit: gj.bootstrap(fit),
    "jackknife": lambda fit: gj.jackknife(fit),
    "robust": lambda fit: gj.robust(fit),
    "influence": lambda fit: gj.influence(fit),
    "posterior": lambda fit: gj.posterior(fit),
    "power": lambda fit: gj.power(fit, _moved(fit, 0), _moved(fit, 2.5)),
    "sample_size": lambda fit: gj.sample_size(fit, _moved(fit, 0), _moved(fit, 2.5)),
    "feldman_cousins": lambda fit: gj.feldman_cousins(fit, _name(fit)),
    "plot": _plotted(lambda fit: gj.plot(fit)),
    "plot_diagnostics": _plotted(lambda fit: gj.plot_diagnostics(fit)),
}
