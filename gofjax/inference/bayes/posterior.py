"""Draws from the posterior of a fit's parameters."""

from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.machine import thread_count
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import check, holds, inspects, require_direct, warns
from gofjax.engine.snapshots.program import Program
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_unweighted, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.inference.bayes import nuts
from gofjax.inference.bayes.gaussian_draws import approximate
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.intervals.table import Intervals
from gofjax.inputs.arrays import as_count, join, require_choice
from gofjax.inputs.layout import Layout
from gofjax.likelihoods.priors import trace_prior
from gofjax.model.parameters import Space
from gofjax.results.formatting import number

# A bound so many standard errors away cuts off nothing, and a rough run has so many draws. The
# limits on R-hat and the effective size are those of Vehtari and others (2021).
_FAR_FROM_BOUNDS = 9.0
_ROUGH_DRAWS = 1000
_WORST_R_HAT = 1.01
_LEAST_EFFECTIVE = 400
_LEAST_CANDIDATES = 8


@record
class Posterior(Draws):
    """Posterior draws, chain after chain. The diagnostics are None for Gaussian draws."""

    chains: int = static(default=1)
    flat_r_hat: Array | None = None
    flat_ess: Array | None = None
    divergences: Array | None = None
    cautions: tuple[str, ...] = static(default=())

    @property
    def r_hat(self) -> PyTree:
        """Split R-hat, NaN for a fixed parameter."""
        if self.flat_r_hat is None:
            return None
        return self.layout.unflatten(self.flat_r_hat)

    @property
    def ess(self) -> PyTree:
        """The effective sample size."""
        if self.flat_ess is None:
            return None
        return self.layout.unflatten(self.flat_ess)

    def to_arviz(self) -> dict[str, np.ndarray]:
        """Arrays by chain and draw, for the `posterior` group of `arviz.from_dict`."""
        length = len(self.values) // self.chains
        values = np.asarray(self.values)[: length * self.chains].reshape(self.chains, length, -1)
        return {
            leaf.name: values[..., leaf.span].reshape(self.chains, length, *leaf.shape)
            for leaf in self.layout.leaves
        }

    def of_other(self, values: Array, success: Array, centre: Array, layout: Layout) -> Self:
        other = super().of_other(values, success, centre, layout)
        return replace(other, flat_r_hat=None, flat_ess=None, cautions=tuple(self._doubts()))

    def concerns(self) -> list[str]:
        return super().concerns() + self._doubts()

    def _doubts(self) -> list[str]:
        found = list(self.cautions)
        if self.flat_r_hat is None or self.flat_ess is None:
            return found
        if unmixed := self._named(
            (self.flat_r_hat > _WORST_R_HAT) | (self.flat_ess < _LEAST_EFFECTIVE)
        ):
            found.append(
                f"The chains have not mixed well for {join(unmixed)}. Draw more, or reparametrise."
            )
        if self.divergences:
            found.append(
                f"{self.divergences:,} transitions diverged, so part of the posterior "
                "may be missed."
            )
        return found

    def _facts(self, found: Intervals) -> dict[str, str]:
        error = "± is the Monte Carlo error of independent draws"
        facts = {"intervals": f"95% credible, equal tails; {error}"}
        if self.flat_r_hat is not None and self.flat_ess is not None:
            facts["chains"] = (
                f"{self.chains}; R-hat at most {np.nanmax(self.flat_r_hat):.3f}; effective "
                "sample size at "
                f"least {number(np.nanmin(self.flat_ess))}; {self.divergences:,} divergences"
            )
        return facts


@warns
def posterior(
    fit: Fit,
    n_draws: int = 10_000,
    *,
    method: str = "gaussian",
    log_prior: Callable[[PyTree], Array] | None = None,
    chains: int = 4,
    warmup: int = 500,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Posterior:
    """Draw parameters under `log_prior(params)`, or a flat prior, and within the fit's bounds.

    `"gaussian"` takes the likelihood to be the fit's Gaussian. `"nuts"` samples the true one, in
    `chains` chains, and needs the `mcmc` extra.
    """
    require_usable(fit)
    require_choice("method", method, ("gaussian", "nuts"))
    if method == "nuts":
        require_unweighted(fit)
        require_direct("NUTS", fit)
    count = as_count("n_draws", n_draws, 2)
    plan = Plan.of(key, run, fit.problem)
    space = fit.space
    prior = None if log_prior is None else trace_prior(log_prior, space)
    _require_proper(fit, method, prior)
    job = to_host(approximate(fit.problem, fit.theta, fit.errors, fit.summary.dispersion, prior))
    if prior is None and (not space.bounded or _is_clear(fit, job.target.space)):
        job = replace(job, candidates=1)
    wanted = count if method == "gaussian" else _ROUGH_DRAWS
    (thetas, effective), ok = replicate(
        job, wanted, plan if method == "gaussian" else Plan.of(plan.key, for_step(run)), "draws"
    )
    if holds(~ok.any()):
        raise ValueError(
            "log_prior rules out all the values that the fit allows. Give its limits to the "
            "fit as bounds=."
        )
    centre = space.fill(fit.theta)
    if method == "gaussian":
        strained = job.candidates > 1 and holds(effective.mean() < _LEAST_CANDIDATES)
        caution = (
            'The prior or the bounds bend the posterior too far from a Gaussian. Use method="nuts".'
        )
        draws = Posterior(
            space.fill(thetas), ok, centre, space.layout, "Gaussian posterior", wald=fit.full_cov
        )
        return replace(draws, cautions=((caution,) if strained else ()), misfit=misfit(fit))

    chains = as_count("chains", chains)
    length = -(-count // chains)
    warmup = as_count("warmup", warmup, 20)
    sampler = to_host(nuts.chains_from(fit.problem, prior, thetas, warmup=warmup, length=length))
    lanes = plan.batch or -(-chains // thread_count())
    (thetas, diverged), ok = replicate(sampler, chains, replace(plan, batch=lanes), "chains")
    r_hat, ess = (space.fill(figure, np.nan) for figure in nuts.diagnose(thetas))
    values = space.fill(thetas.reshape(chains * length, -1)[:count])
    ok = np.repeat(ok, length)[:count]
    draws = Posterior(values, ok, centre, space.layout, "Posterior by NUTS", wald=fit.full_cov)
    draws = replace(draws, misfit=misfit(fit))
    return replace(draws, chains=chains, flat_r_hat=r_hat, flat_ess=ess, divergences=diverged.sum())


@check
def _require_proper(fit: Fit, method: str, prior: Program | None) -> None:

    boxed = np.isfinite(fit.space.box).all(0)
    if prior is None and np.any(loose := fit.errors.undetermined & ~boxed):
        raise ValueError(
            f"The data do not determine {join(np.array(fit.names)[loose])}, so the posterior is "
            "improper. Give log_prior."
        )
    if method == "gaussian" and fit.errors.unavailable.any():
        raise ValueError(
            'A parameter has no standard error, so there is no Gaussian. Use method="nuts".'
        )


@inspects(otherwise=False)
def _is_clear(fit: Fit, space: Space) -> bool:
    """Whether no Gaussian draw could reach a bound."""
    lower, upper = space.box
    room = np.minimum(fit.theta - lower, upper - fit.theta)
    return bool(np.all(room > _FAR_FROM_BOUNDS * fit.flat_stderr))
