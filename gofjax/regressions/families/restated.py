"""Families in the form that a regression needs: by their mean, with parameters for each row."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.distributions.base.family import POSITIVE, Family, Moments, Params, Settle
from gofjax.distributions.families.positive import at_zero
from gofjax.distributions.wrappers import Wrapper
from gofjax.engine.base.records import Array, Number, record
from gofjax.engine.graph.vector_math import log
from gofjax.numerics import random, weighted
from gofjax.numerics.counting import saturated_poisson
from gofjax.numerics.special import Tails


class ByMean(Wrapper):
    """`inner`, with its mean as a parameter."""

    @abc.abstractmethod
    def own(self, p: Params) -> Params:
        """The parameters of `inner`."""

    @property
    def name(self) -> str:
        return self.inner.name

    def support(self, p: Params) -> tuple[Number, Number]:
        return self.inner.support(p)

    def density(self, x: Array, p: Params) -> Array:
        return self.inner.density(x, self.own(p))

    def tails(self, x: Array, p: Params) -> Tails:
        return self.inner.tails(x, self.own(p))

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        return self.inner.invert(below, above, self.own(p))

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        return self.inner.draw(key, self.own(p), shape)

    def shape_moments(self, p: Params) -> Moments:
        return self.inner.shape_moments(self.own(p))


@record
class ExponentialByMean(ByMean):
    inner: Family

    limits = {"mean": POSITIVE}

    def own(self, p: Params) -> Params:
        return {"rate": 1 / p["mean"]}

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return {"mean": settle("mean", weighted.mean(x, w))}


@record
class GammaByMean(ByMean):
    inner: Family

    limits = {"mean": POSITIVE, "shape": POSITIVE}

    def own(self, p: Params) -> Params:
        return {"shape": p["shape"], "scale": p["mean"] / p["shape"]}

    def density(self, x: Array, p: Params) -> Array:
        """By the unit deviance, in which the shape is only a factor, for quick derivatives."""
        shape = p["shape"]
        inside = jnp.where(x > 0, x, 1)
        ratio = inside * (1 / p["mean"])
        at_mean = saturated_poisson(shape) + jnp.log(shape) - log(inside)
        value = at_mean - shape * (ratio - 1 - log(ratio))
        return jnp.where(x > 0, value, at_zero(shape, -log(p["mean"])))

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        shape = settle("shape", self.inner.estimate(x, w, as_proposed)["shape"])
        return {"mean": settle("mean", weighted.mean(x, w)), "shape": shape}


@record
class BetaByMean(ByMean):
    """The variance is mean (1 - mean) / (1 + precision)."""

    inner: Family

    limits = {"mean": (0.0, 1.0), "precision": POSITIVE}

    def own(self, p: Params) -> Params:
        return {"a": p["mean"] * p["precision"], "b": (1 - p["mean"]) * p["precision"]}

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        a, b = self.inner.estimate(x, w, as_proposed).values()
        return {"mean": settle("mean", a / (a + b)), "precision": settle("precision", a + b)}


@record
class RowByRow(Wrapper):
    """A family that takes one value of each parameter, applied to each row in turn."""

    inner: Family

    @property
    def name(self) -> str:
        return self.inner.name

    def support(self, p: Params) -> tuple[Number, Number]:
        return self.inner.support(p)

    def density(self, x: Array, p: Params) -> Array:
        return self._each("density", p, x)

    def tails(self, x: Array, p: Params) -> Tails:
        return self._each("tails", p, x)

    def masked_inverse(self, below: Array, above: Array, p: Params) -> Array:
        return self._each("masked_inverse", p, below, above)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        rows = {name: jnp.broadcast_to(value, shape) for name, value in p.items()}
        keys = jax.random.split(key, shape[0])
        return jax.vmap(lambda key, p: self.inner.draw(key, p, ()))(keys, rows)

    def shape_moments(self, p: Params) -> Moments:
        return self._each("shape_moments", p)

    def moment_limit(self, p: Params) -> Number:
        return self._each("moment_limit", p)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return self.inner.estimate(x, w, settle)

    def _each(self, hook: str, p: Params, *args: Array) -> Any:
        leaves, structure = jax.tree.flatten((*args, p))
        shape = jnp.broadcast_shapes(*map(jnp.shape, leaves))
        rows = jax.tree.unflatten(
            structure, [jnp.broadcast_to(leaf, shape).ravel() for leaf in leaves]
        )
        found = jax.vmap(getattr(self.inner, hook))(*rows)
        return jax.tree.map(lambda values: values.reshape(shape), found)


def as_proposed(name: str, value: Number) -> Array:
    return jnp.asarray(value)
