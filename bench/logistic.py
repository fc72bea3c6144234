"""The cases bootstrap of a logistic regression, written as a plain log-density."""

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.harness import report, require_close, timed
from gofjax.model.capabilities.cases import resampled

ROWS, PARAMETERS, REPLICATES, PEER_REPLICATES = 10_000, 20, 2000, 100


def log_prob(beta, data):
    logit = data["x"] @ beta
    return data["y"] * logit - jnp.logaddexp(0, logit)


def main():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, PARAMETERS - 1))])
    y = 1.0 * (rng.logistic(size=ROWS) < x @ rng.normal(0, 0.4, PARAMETERS))
    fit = gj.mle(log_prob, {"x": x, "y": y}, np.zeros(PARAMETERS))
    ours = timed(lambda: gj.bootstrap(fit, REPLICATES, key=0))

    from statsmodels.api import Logit

    keys = [jax.random.fold_in(jax.random.key(0), i) for i in range(PEER_REPLICATES)]
    counts = [
        np.asarray(resampled(fit.problem, key, fit.theta).terms[0].observed.count, int)
        for key in keys
    ]
    resamples = [np.repeat(np.arange(ROWS), each) for each in counts]

    def refit(rows):
        model = Logit(y[rows], x[rows], check_rank=False, hasconst=True)
        return model.fit(fit.theta, disp=0, tol=1e-4).params

    theirs = timed(lambda: np.array([refit(rows) for rows in resamples]), 2)
    require_close(
        ours.result.values[:PEER_REPLICATES], theirs.result, 0.01 * fit.flat_stderr, "replicates"
    )
    report(
        "logistic",
        ours,
        REPLICATES,
        "warm-started statsmodels loop",
        theirs.warm / PEER_REPLICATES,
        5,
    )


if __name__ == "__main__":
    main()
