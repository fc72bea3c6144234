"""Auxiliary measurements of parameters: terms of a sum that take none of the user's data.

Each works on the vector of all the parameters, so hundreds cost no more to trace than one.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, record, static
from gofjax.inputs.alignment import require_in_order
from gofjax.inputs.arrays import as_floats, join, refuse_rows, require_choice, require_finite
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.likelihoods.common.gaussian import Gaussian
from gofjax.likelihoods.common.response import Response
from gofjax.likelihoods.counts.tally import Tally
from gofjax.model.capabilities.display import Display
from gofjax.model.expansion import Expansion
from gofjax.model.model import Point
from gofjax.model.noise import Noise
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space, spread
from gofjax.model.problem import AsVector, Problem, Term
from gofjax.numerics.low_rank import LowRank

# The curvature that a solver gives a count of 0, whose cost has none, against that of a count of 1.
_FOR_NO_COUNT = 0.1


@record
class Constraint(Specification):
    """Measurements of what `names` picks out, with a sigma or a scale for each, or one `cov`."""

    values: list[Any]
    widths: list[Any]
    cov: Array | None
    names: tuple[str, ...] = static()
    poisson: bool = static(default=False)

    auxiliary = True

    @property
    def parameters(self) -> dict[str, bool]:
        return {name: True for name in self.names if "[" not in name and "." not in name}

    def bind(self, space: Space, data: None) -> Problem:
        layout = space.layout
        found = {name: layout.locate(name) for name in self.names}
        if unknown := [name for name, where in found.items() if where is None]:
            known = join(leaf.name for leaf in layout.leaves)
            raise ValueError(f"A constraint names {join(unknown)}, but the parameters are {known}.")
        places = [where for where in found.values() if where is not None]

        def joined(what: str, given: list[Any]) -> Array:
            label = f"a constraint's {what}"
            own = [spread(layout, label, *pair) for pair in zip(given, places, strict=True)]
            flat = as_floats(label, xp.concatenate(own), space.dtype)
            require_finite(label, flat)
            return flat

        values = joined("value", self.values)
        where = np.concatenate(places)
        if self.poisson:
            return Problem((counted(where, values, joined("scale", self.widths)),), space)
        if self.cov is None:
            noise = Noise.independent(joined("sigma", self.widths))
        elif self.cov.shape == (len(values),) * 2:
            noise = Noise.correlated(as_floats("cov", self.cov, space.dtype), "cov")
        else:
            raise ValueError(f"cov must be {len(values)} by {len(values)}; got {self.cov.shape}.")
        return Problem((measured(where, values, noise),), space)


class Constraining(Response):
    """A measurement for each of `places` in the full vector. Every replicate draws them afresh."""

    places: tuple[int, ...]

    auxiliary = True

    @property
    @abc.abstractmethod
    def gains(self) -> Array | None:
        """The slope of each prediction in its parameter, or None if they are mixed."""

    @abc.abstractmethod
    def nominal(self, values: Array) -> tuple[Array, Array]:
        """What the measurements by themselves say of their parameters, and to what error."""

    def constrained(self, at: Point) -> np.ndarray:
        sources = at.space.sources[list(self.places)]
        if self.gains is None:
            return sources[:0]
        return sources[sources >= 0]

    def expand(self, at: Point, stable: bool) -> Expansion:
        if self.gains is None:
            return super().expand(at, stable)
        value, gradient, weights = self._by_entry(at)
        root = jnp.diag(jnp.sqrt(weights)) if stable else None
        return Expansion(value, gradient, jnp.diag(weights), root)

    def low_rank(self, at: Point) -> Expansion:
        if self.gains is None:
            return super().low_rank(at)
        value, gradient, weights = self._by_entry(at)
        loose = np.setdiff1d(np.arange(len(weights)), self.constrained(at))
        none = jnp.zeros((0, len(weights)), weights.dtype)
        curvature: Any = LowRank(weights, none, tuple(loose.tolist()))
        return Expansion(value, gradient, curvature)

    def _by_entry(self, at: Point) -> tuple[Array, Array, Array]:
        predicted = self.linear_predictor(at.params)
        gains = self.gains
        assert gains is not None
        first = self.loss_slope(predicted, at.values) * gains
        weights = self.step_weights(predicted, at.values)
        second = gains**2 if weights is None else weights * gains**2
        both = at.space.gathered(jnp.stack([first, second]), np.array(self.places))
        return jnp.sum(self.loss(predicted, at.values)), both[0], both[1]


@record
class NormalConstraint(Constraining, Gaussian):
    noise: Noise
    variance: Array
    places: tuple[int, ...] = static()

    estimates_scale = False

    def mean(self, params: Array) -> Array:
        return params[np.array(self.places)]

    @property
    def gains(self) -> Array | None:
        if self.noise.is_independent:
            return self.noise.whitener
        return None

    def nominal(self, values: Array) -> tuple[Array, Array]:
        return values, self.noise.sigma


@record
class PoissonConstraint(Constraining, Tally):
    """Counts whose means are `scales` times the parameters. Effective ones need not be whole."""

    scales: Array
    places: tuple[int, ...] = static()

    trials = None
    fractional = True
    lacks = {Display: Display.absent}

    def mean(self, params: Array) -> Array:
        return self.scales * params[np.array(self.places)]

    @property
    def gains(self) -> Array:
        return self.scales

    def nominal(self, values: Array) -> tuple[Array, Array]:
        return values / self.scales, np.sqrt(np.where(values > 0, values, 1)) / self.scales

    def step_weights(self, predicted: Array, values: Array) -> Array:
        """Scoring would make a mean near 0 infinitely stiff, and so never let it leave."""
        none = _FOR_NO_COUNT / jnp.maximum(predicted, 1)
        return jnp.where(values > 0, self.working_weights(predicted), none)


def measured(places: np.ndarray, values: Array, noise: Noise) -> Term:
    model = NormalConstraint(noise, np.ones((), values.dtype), tuple(places.tolist()))
    return Term(model, Observations(values), AsVector())


def counted(places: np.ndarray, counts: Array, scales: Array) -> Term:
    refuse_rows(counts < 0, "A constraint's count is negative", "Give the raw count.")
    refuse_rows(scales <= 0, "A constraint's scale is not positive", "Its mean is scale × value.")
    return Term(PoissonConstraint(scales, tuple(places.tolist())), Observations(counts), AsVector())


def merged(terms: Sequence[Term]) -> list[Term]:
    """The same terms, with the independent constraints of each kind as one."""
    models: list[Any] = [term.model for term in terms]
    kinds = [
        type(m) if isinstance(m, Constraining) and m.gains is not None else None for m in models
    ]
    found = [term for term, kind in zip(terms, kinds, strict=True) if kind is None]
    for kind in dict.fromkeys(filter(None, kinds)):
        own = [i for i, other in enumerate(kinds) if other is kind]
        places = np.concatenate([models[i].places for i in own])
        values = xp.concatenate([terms[i].observed.values for i in own])
        gains = xp.concatenate([models[i].gains for i in own])
        if len(own) == 1:
            found.append(terms[own[0]])
        elif kind is PoissonConstraint:
            found.append(counted(places, values, gains))
        else:
            found.append(measured(places, values, Noise(1 / gains, gains)))
    if len(found) < len(terms):
        return found
    return list(terms)


def constraint(measured: Mapping[str, Any], *, cov: Any = None, kind: str = "normal") -> Likelihood:
    """Measurements of parameters, to add to a likelihood: `{"b": (value, sigma)}`.

    A name may be a whole array's, or one entry's, as in "alpha[JES]". With `cov`, their covariance
    matrix, give the values alone: `{"b": value, "t": value}`. With `kind="poisson"`, each is
    `(count, scale)`: a count whose mean is `scale` times the parameter, as in a control region.
    """
    require_choice("kind", kind, ("normal", "poisson"))
    poisson = kind == "poisson"
    if not measured:
        raise ValueError('A constraint needs some parameter, as in {"b": (40, 2)}.')
    if cov is not None:
        if poisson:
            raise ValueError('cov is for kind="normal". Poisson counts are independent.')
        require_in_order("cov", cov, list(measured))
        return Constraint(list(measured.values()), [], as_floats("cov", cov), tuple(measured))
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in measured.values()):
        form = "(count, scale)" if poisson else "(value, sigma)"
        raise ValueError(f'Give each constraint as {form}, as in {{"b": (40, 2)}}.')
    values, widths = zip(*measured.values(), strict=True)
    return Constraint(list(values), list(widths), None, tuple(measured), poisson)
