"""Bayes factors, by Laplace's approximation refined by importance sampling."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.distributions import catalogue
from gofjax.distributions.base.family import log_difference
from gofjax.distributions.base.frozen import Distribution
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import require_direct, warns
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.requirements import require_likelihood
from gofjax.fitting.core.result import Fit
from gofjax.inference.profile.null import holding, require_same_data
from gofjax.inputs.arrays import as_count, join
from gofjax.model.capabilities.scale import NO_LIKELIHOOD, estimates_scale, is_quasi
from gofjax.model.capabilities.support import confined
from gofjax.model.model import Model
from gofjax.model.problem import Problem
from gofjax.numerics import random
from gofjax.numerics.bijections import constrain, unconstrain
from gofjax.results import formatting
from gofjax.results.formatting import number
from gofjax.results.report import Report, Table
from gofjax.results.result import Result
from gofjax.solvers.minimize import mode_of
from gofjax.solvers.solution import PROFILE_TOLERANCE, Effort

# The proposal is a t with this many degrees of freedom, mixed with this share of the prior.
_TAILS = 6
_FROM_PRIOR = 0.1
_LEAST_EFFECTIVE = 100
# The log of the largest float.
_LARGEST_LOG = 709


@record
class BayesFactor(Result):
    """The evidence for the alternative over the null. `sensitivity` has it by prior width."""

    log_factor: float
    log_factor_error: float
    laplace_log_factor: float
    prior_odds: float
    priors: dict[str, str] = static()
    sensitivity: dict[float, float]
    notes: tuple[str, ...] = static()

    figures = (
        "factor log_factor log_factor_error laplace_log_factor posterior_odds probability priors "
        "sensitivity"
    )

    def concerns(self) -> list[str]:
        return list(self.notes)

    @property
    def factor(self) -> float:
        return math.exp(min(self.log_factor, _LARGEST_LOG))

    @property
    def posterior_odds(self) -> float:
        return self.prior_odds * self.factor

    @property
    def probability(self) -> float:
        """The posterior probability of the alternative."""
        if self.posterior_odds:
            return 1 / (1 + 1 / self.posterior_odds)
        return 0.0

    def report(self) -> Report:
        facts = {
            "Bayes factor": f"{formatting.exponential(self.log_factor, 4)} ± "
            f"{self.log_factor_error:.1%} (Monte Carlo)",
            "Laplace's approximation": formatting.exponential(self.laplace_log_factor, 4),
            "posterior odds": f"{number(self.posterior_odds)}, from prior odds of "
            f"{self.prior_odds:g}",
        } | {f"prior on {name}": text for name, text in self.priors.items()}
        rows = [[f"× {width:g}", number(factor)] for width, factor in self.sensitivity.items()]
        tables = [Table(["prior width", "Bayes factor"], rows)] if rows else []
        return Report("Evidence for the alternative over the null", tables, facts, list(self.notes))


@warns
def bayes_factor(
    fit: Fit,
    null: Mapping[str, Any] | Fit,
    prior: Mapping[str, Any] | None = None,
    *,
    null_prior: Mapping[str, Any] | None = None,
    prior_odds: float = 1.0,
    widths: Sequence[float] = (),
    n_resamples: int = 20_000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> BayesFactor:
    """The Bayes factor of `fit`'s model against `null`: held values, or any fit to the same data.

    `prior` gives each free parameter a proper distribution, as `gj.families.normal(loc=0, scale=1)`
    does, which is cut to the fit's bounds. The null shares them, unless `null_prior` says
    otherwise. `widths` repeats the sum with the priors that only the alternative has stretched by
    each factor. An estimated scale gets the prior 1 / scale in both models, whose constant cancels.
    """
    require_likelihood(fit)
    require_direct("A Bayes factor", fit)
    plan = Plan.of(key, run, fit)
    count = as_count("n_resamples", n_resamples, 100)
    if isinstance(null, Fit):
        require_same_data(fit, null)
    other = null if isinstance(null, Fit) else holding(fit, null).fit
    prior = {k: catalogue.distribution(f"prior[{k!r}]", v) for k, v in (prior or {}).items()}
    shared = prior | {
        k: catalogue.distribution(f"null_prior[{k!r}]", v) for k, v in (null_prior or {}).items()
    }
    base = _evidence(other, shared, {}, count, plan.part(0))
    own = [name for name in fit.names if name not in other.names]
    results = [
        _evidence(fit, prior, dict.fromkeys(own, width), count, plan.part(i))
        for i, width in enumerate([1.0, *widths], 1)
    ]
    top = results[0]
    poor = "Few draws carry the weight, so the error may be understated. Raise n_resamples."
    notes = (poor,) if any(r.effective < _LEAST_EFFECTIVE for r in [base, *results]) else ()

    stated = {name: repr(law) for name, law in prior.items()}
    stated |= {f"{name}, under the null": repr(shared[name]) for name in null_prior or {}}
    factors = [math.exp(min(r.log - base.log, _LARGEST_LOG)) for r in results[1:]]
    logs = (top.log - base.log, math.hypot(top.error, base.error), top.laplace - base.laplace)
    return BayesFactor(*logs, prior_odds, stated, dict(zip(widths, factors, strict=True)), notes)


@dataclasses.dataclass
class _Evidence:
    log: float
    error: float
    laplace: float
    effective: float


def _evidence(
    fit: Fit, prior: Mapping[str, Distribution], widths: Mapping[str, float], count: int, plan: Plan
) -> _Evidence:
    problem = fit.problem
    if not fit.space.size:
        exact = float(_log_likelihood(problem, fit.theta))
        return _Evidence(exact, 0.0, exact, np.inf)
    factors = []
    for name in fit.names:
        law = prior.get(name, prior.get(name.split("[")[0]))
        if law is None or law.family.discrete:
            raise ValueError(
                f"prior must give each of {join(fit.names)} a proper, continuous "
                "distribution, as in "
                f"{{{name!r}: gj.families.normal(loc=0, scale=1)}}. A Bayes factor has no "
                "flat-prior limit."
            )
        ends = law.quantile([0, 1])
        centre = ends[0] if ends[0] == 0 else law.quantile(0.5)
        factors.append(_Prior(law, centre, widths.get(name, 1.0)))
    job, laplace = to_host(_proposal(problem, _stacked(factors), fit.theta))
    logs = replicate(job, count, plan, "draws")[0]
    if not np.isfinite(logs.max()):
        raise ValueError(
            "The prior has no mass where the likelihood and the bounds allow the parameters."
        )
    weights = np.exp(logs - logs.max())
    error = weights.std() / weights.mean() / math.sqrt(count)
    log = logs.max() + np.log(weights.mean())
    effective = weights.sum() ** 2 / np.sum(weights**2)
    return _Evidence(float(log), float(error), float(laplace), effective)


@compiled
def _log_likelihood(problem: Problem, theta: Array) -> Array:
    if is_quasi(problem):
        raise ValueError(NO_LIKELIHOOD)
    if estimates_scale(problem):
        return -problem.rows / 2 * jnp.log(problem.cost(theta))
    return problem.log_likelihood(theta)


@record
class _Prior:
    """A distribution stretched by `width` about `centre`."""

    law: Distribution
    centre: Array
    width: Any

    def ends(self, lower: Array, upper: Array) -> Array:
        low, high = (self._outward(end) for end in self.law.family.support(self.law.params))
        return jnp.array([jnp.maximum(low, lower), jnp.minimum(high, upper)])

    def log_density(self, x: Array, ends: Array) -> Array:
        family = self.law.family
        p = self.law.params
        mass = family.log_between(*self._inward(ends), p)
        return family.masked_density(self._inward(x), p) - jnp.log(self.width) - mass

    def quantile(self, share: Array, ends: Array) -> Array:
        family = self.law.family
        p = self.law.params
        below, above = family.masked_tails(self._inward(ends), p)
        mass = jnp.exp(log_difference((below[0], above[0]), (below[1], above[1])))
        tails = jnp.exp(below[0]) + share * mass, jnp.exp(above[1]) + (1 - share) * mass
        return self._outward(family.invert(*tails, p))

    def _inward(self, x: Array) -> Array:
        return self.centre + (x - self.centre) / self.width

    def _outward(self, x: Array) -> Array:
        return self.centre + (x - self.centre) * self.width


def _stacked(priors: list[_Prior]) -> list[_Prior]:
    """Each run of priors of one family as a batch, so that the program does not grow with it."""
    runs = itertools.groupby(priors, jax.tree.structure)
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *run) for _, run in runs]


def _each(method: Callable[..., Array], batches: list[_Prior], *columns: Array) -> Array:
    """A method of every prior, given its own row of each of `columns`."""
    found = []
    first = 0
    for batch in batches:
        own = slice(first, first := first + len(batch.width))
        found.append(jax.vmap(method)(batch, *(column[own] for column in columns)))
    return jnp.concatenate(found)


@record
class _Integrand(Model):
    """Likelihood times prior, in coordinates u that cover the whole line."""

    problem: Problem
    priors: list[_Prior]
    ends: Array

    def log_prior(self, u: Array) -> Array:
        theta, stretch = jax.jvp(self.theta, (u,), (jnp.ones_like(u),))
        own = _each(_Prior.log_density, self.priors, theta, self.ends)
        return jnp.sum(own + jnp.log(jnp.abs(stretch)))

    def log_prob(self, u: Array, values: None) -> Array:
        return jnp.reshape(_log_likelihood(self.problem, self.theta(u)) + self.log_prior(u), 1)

    def theta(self, u: Array) -> Array:
        return constrain(u, *self.ends.T).astype(self.problem.space.dtype)

    def from_prior(self, shares: Array) -> Array:
        return unconstrain(_each(_Prior.quantile, self.priors, shares, self.ends), *self.ends.T)

    def units(self, values: None) -> int:
        return 1


@record
class _Importance(FitJob):
    integrand: _Integrand
    mode: Array
    root: Array
    inverse_root: Array
    log_volume: Array
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        size = len(self.mode)
        integrand = self.integrand
        shrink = jnp.sqrt(_TAILS / jnp.sum(random.normal(key, (_TAILS,), 2) ** 2))
        near = self.mode + self.root @ random.normal(key, (size,)) * shrink
        far = integrand.from_prior(random.uniform(key, (size,), 5))
        u = jnp.where(random.uniform(key, (), 4) < _FROM_PRIOR, far, near)
        peak = math.lgamma((_TAILS + size) / 2) - math.lgamma(_TAILS / 2)
        peak -= size / 2 * math.log(_TAILS * math.pi)
        distance = jnp.sum((self.inverse_root @ (u - self.mode)) ** 2)
        student = peak - self.log_volume - (_TAILS + size) / 2 * jnp.log1p(distance / _TAILS)
        proposal = jnp.logaddexp(
            math.log(1 - _FROM_PRIOR) + student, math.log(_FROM_PRIOR) + integrand.log_prior(u)
        )
        weight = integrand.log_prob(u, None)[0] - proposal
        return jnp.where(jnp.isnan(weight), -jnp.inf, weight), jnp.ones((), bool)


@compiled
def _proposal(problem: Problem, priors: list[_Prior], theta: Array) -> tuple[_Importance, Array]:
    """The sampler about the posterior mode, and Laplace's approximation to the log evidence."""
    ends = _each(_Prior.ends, priors, *confined(problem).space.box)
    integrand = _Integrand(problem, priors, ends)
    middle = integrand.from_prior(jnp.full(len(theta), 0.5))
    fitted = unconstrain(theta, *ends.T)
    start = jnp.where(jnp.isfinite(fitted), fitted, middle)
    found = mode_of(
        integrand,
        start,
        Effort(careful=True, tolerance=PROFILE_TOLERANCE, iterations=300, attempts=2),
    )
    assert found.expansion is not None
    curvature = found.expansion.curvature
    scale = jnp.sqrt(jnp.abs(jnp.diag(curvature)))
    values, vectors = jnp.linalg.eigh(curvature / scale / scale[:, None])
    widths = jnp.abs(values) ** -0.5
    log_volume = jnp.sum(jnp.log(widths / scale))
    root = vectors * widths / scale[:, None]
    inverse_root = (vectors / widths).T * scale
    job = _Importance(integrand, found.theta, root, inverse_root, log_volume)
    return job, -found.cost + log_volume + len(theta) / 2 * math.log(2 * math.pi)
