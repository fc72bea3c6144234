"""Likelihood-ratio toys for a peak on a falling background: two fits each."""

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.harness import report, require_close, timed

TOYS, PEER_TOYS = 50_000, 2000
X = np.linspace(0.1, 9.9, 50)
PEAK = np.exp(-(((X - 5) / 0.4) ** 2) / 2)


def expected(s, b, t):
    return s * jnp.exp(-(((X - 5) / 0.4) ** 2) / 2) + b * jnp.exp(-X / t)


def iminuit_loop(start, datasets):
    import numba
    from iminuit import Minuit

    @numba.njit(fastmath=True)
    def deviance(p, counts):
        mean = p[0] * PEAK + p[1] * np.exp(-X / p[2])
        return 2 * np.sum(mean - counts * np.log(mean))

    def one(counts):
        search = Minuit(lambda p: deviance(p, counts), start)
        search.strategy, search.limits[0], search.fixed[0] = 0, (0, None), True
        search.errors = (1.0, 2.0, 0.2)
        null = search.migrad().fval
        search.fixed[0], search.values[0] = False, 0.5
        return max(null - search.migrad().fval, 0)

    return lambda: np.array([one(counts) for counts in datasets])


def main():
    counts = np.random.default_rng(0).poisson(expected(0, 40, 4))
    fit = gj.fit_counts(expected, counts, [1, 40, 4], bounds={"s": (0, None)})
    ours = timed(lambda: gj.lr_test(fit, {"s": 0}, method="simulate", n_resamples=TOYS, key=0), 5)
    null = gj.fit_counts(expected, counts, [40, 4], fixed={"s": 0})
    keys = jax.vmap(lambda i: jax.random.fold_in(jax.random.key(0), i))(np.arange(PEER_TOYS))
    same = np.asarray(jax.vmap(null.problem.terms[0].model.sample, (0, None))(keys, null.params))
    theirs = timed(iminuit_loop(list(null.params.values()), same), 2)
    gaps = np.abs(ours.result.null_distribution[:PEER_TOYS] - theirs.result)
    require_close(np.quantile(gaps, 0.99), 0, 0.01, "statistics")
    report("toys", ours, TOYS, "iminuit with a numba cost", theirs.warm / PEER_TOYS, 100)


if __name__ == "__main__":
    main()
