"""Toys of an extended fit: a Gaussian on an exponential, 2,000 events in each."""

import math

import jax
import numpy as np

import gofjax as gj
from bench.harness import report, require_close, timed
from gofjax.model.capabilities.drawing import redrawn

TOYS, PEER_TOYS = 4000, 300
TRUTH = {"signal": 300.0, "background": 1700.0, "loc": 5.0, "scale": 0.4, "rate": 0.25}


def fitted():
    rng = np.random.default_rng(0)
    background = -4 * np.log1p(-rng.uniform(size=1700) * (1 - math.exp(-2.5)))
    model = gj.extended({"signal": "normal", "background": "exponential"}, 0, 10)
    return gj.fit(model, np.append(rng.normal(5, 0.4, 300), background), TRUTH)


def iminuit_loop(fit, datasets):
    import numba
    from iminuit import Minuit

    @numba.njit(fastmath=True)
    def cost(p, x):
        signal, background, loc, scale, rate = p
        root = scale * math.sqrt(2)
        inside = (math.erf((10 - loc) / root) + math.erf(loc / root)) / 2
        peak = signal / (inside * root * math.sqrt(math.pi))
        fall = background * rate / -math.expm1(-10 * rate)
        total = signal + background
        for value in x:
            total -= math.log(
                peak * math.exp(-(((value - loc) / root) ** 2)) + fall * math.exp(-rate * value)
            )
        return total

    def one(x):
        search = Minuit(lambda p: cost(p, x), fit.theta)
        search.errordef, search.strategy, search.errors = Minuit.LIKELIHOOD, 0, fit.flat_stderr
        return list(search.migrad().values)

    return lambda: np.array([one(x) for x in datasets])


def main():
    fit = fitted()
    ours = timed(lambda: gj.bootstrap(fit, TOYS, kind="parametric", key=0), 5)
    problem = ours.result.source.job.refit.problem

    def draw(i):
        observed = (
            redrawn(problem, jax.random.fold_in(jax.random.key(0), i), fit.theta).terms[0].observed
        )
        return observed.values, observed.mask > 0

    same = [
        x[mask]
        for x, mask in zip(
            *jax.device_get(jax.jit(jax.vmap(draw))(np.arange(PEER_TOYS))), strict=True
        )
    ]
    theirs = timed(iminuit_loop(fit, same), 2)
    require_close(ours.result.values[:PEER_TOYS], theirs.result, 0.1 * fit.flat_stderr, "estimates")
    report("unbinned toys", ours, TOYS, "iminuit with a numba cost", theirs.warm / PEER_TOYS, 10)


if __name__ == "__main__":
    main()
