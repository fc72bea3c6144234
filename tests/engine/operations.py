"""A wide set of JAX's operations, and random functions made from them.

Each takes a vector and gives one of the same length.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats

# Round numbers, ties, both zeros, halves, and the very small and large.
AWKWARD = np.array(
    [0, -0.0, 1, 1, -1, 0.5, -0.5, 2.5, 3, 8, 10, 49, 100, 1000, -27, 0.1, 0.3, 1e-300, 1e9, 1e18]
)


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def halvings(value):
    """A loop that ends only for a finite value, behind the branch that makes sure of that."""

    def count():
        state = lax.while_loop(lambda s: ~(s[0] <= 1), lambda s: (s[0] / 2, s[1] + 1), (value, 0.0))
        return state[1]

    return lax.cond(jnp.isfinite(value), count, lambda: -1.0)


@jax.custom_jvp
def own_rule(v):
    return jnp.tanh(v)


own_rule.defjvps(lambda change, value, v: change * (1 - value**2))

# Smooth for any real argument.
SMOOTH = (
    named(jnp, "sin cos tanh arctan arcsinh sinc")
    | named(special, "erf erfc ndtr log_ndtr expit")
    | named(jax.nn, "softplus gelu silu log_sigmoid softmax")
    | {
        "exp2": lambda v: jnp.exp2(jnp.tanh(v)),
        "log2": lambda v: jnp.log2(1 + v**2),
        "power": lambda v: (2 + jnp.sin(v)) ** 1.7,
        "polyval": lambda v: jnp.polyval(jnp.array([0.1, -1, 0.5, 2]), jnp.tanh(v)),
        "betaln": lambda v: special.betaln(1 + v**2, 2.5),
        "gammaln": lambda v: special.gammaln(1 + v**2),
        "hypot": lambda v: jnp.hypot(v, 3.0),
        "ldexp": lambda v: jnp.ldexp(v, -2),
        "normal": lambda v: stats.norm.logpdf(jnp.tanh(v), 1, 2),
        "own rule": own_rule,
        "checkpoint": jax.checkpoint(jnp.cos),
        "recurrence": lambda v: lax.scan(lambda s, x: (s / 2 + jnp.tanh(x),) * 2, 0.0, v)[1],
    }
)
ELEMENTARY = (
    named(jnp, "log log2 log10 log1p exp exp2 expm1 sqrt cbrt sin cos tanh arctan reciprocal")
    | named(special, "erf erfc ndtr gammaln expit entr i0e")
    | {
        "ten to the": lambda v: 10.0**v,
        "cube root": lambda v: v ** (1 / 3),
        "own power": lambda v: v**v,
        "odd power": lambda v: v ** jnp.round(v[::-1] % 5 - 3),
        "negative power": lambda v: v**-3,
        "over 49": lambda v: v / 49,
        "angle": lambda v: jnp.arctan2(v, v[::-1]),
        "xlogy": lambda v: special.xlogy(v, v[::-1]),
        "logaddexp": lambda v: jnp.logaddexp(v, 0),
    }
)
JUMPING = named(jnp, "floor ceil round trunc sign signbit isfinite") | {
    "at least 1": lambda v: v >= 1,
    "is 3": lambda v: v == 3,
    "positive": lambda v: jnp.heaviside(v, 0.5),
    "whole": lambda v: v.astype(np.int32),
    "quotient": lambda v: jnp.clip(v, -99, 99).astype(int) // -4,
    "remainder": lambda v: jnp.clip(v, -99, 99).astype(int) % 3,
    "exponent": lambda v: jnp.frexp(v)[1],
    "bin": lambda v: jnp.digitize(v, jnp.array([-1.0, 0, 1, 2, 3])),
    "switch": lambda v: lax.switch(jnp.sum(v > 1) % 3, [jnp.abs, jnp.flip, jnp.negative], v),
    "guarded loop": lambda v: lax.map(halvings, v),
}
MOVING = named(jnp, "sort argsort flip abs negative nan_to_num") | {
    "roll": lambda v: jnp.roll(v, jnp.argmax(v)),
    "running max": lax.cummax,
    "clip": lambda v: jnp.clip(v, -1, 10),
    "fmin": lambda v: jnp.fmin(v, v[::-1]),
    "apply": lambda v: v.at[:5].apply(jnp.negative),
    "set": lambda v: v.at[jnp.argmin(v)].set(7),
    "scatter max": lambda v: v.at[jnp.arange(len(v)) // 2].max(v),
    "dropped": lambda v: v.at[jnp.array([1, 99, -1])].add(1),
    "filled": lambda v: v.at[2 * jnp.arange(len(v))].get(mode="fill", fill_value=-2),
    "clamped": lambda v: v[3 * jnp.argsort(v)],
    "window": lambda v: lax.dynamic_update_slice(v, jnp.arange(3.0), [jnp.argmax(v)]),
    "reflect": lambda v: jnp.pad(v, 2, "reflect")[:-4],
    "ranks": lambda v: jnp.searchsorted(jnp.sort(v), v),
    "unique": lambda v: jnp.unique(v, size=len(v), fill_value=0),
    "top": lambda v: lax.top_k(jnp.nan_to_num(v), len(v))[0],
    "pooled": lambda v: lax.reduce_window(jnp.nan_to_num(v), -np.inf, lax.max, [3], [1], "SAME"),
}
# These add in an order that is not defined, so they come last, and are given bounded values.
COMBINING = named(jnp, "sum mean median std cumsum diff") | {
    "quantile": lambda v: jnp.quantile(v, 0.3),
    "product": lambda v: jnp.outer(v, v) @ v,
    "einsum": lambda v: jnp.einsum("i,i->", v, v[::-1]),
    "convolve": lambda v: jnp.convolve(v, v[:3], "same"),
    "solve": lambda v: jnp.linalg.solve(v[:9].reshape(3, 3) + 9 * jnp.eye(3), v[:3]),
    "eigenvalues": lambda v: jnp.linalg.eigvalsh(jnp.outer(v[:3], v[:3])),
    "interp": lambda v: jnp.interp(v, jnp.array([-1.0, 0, 2]), jnp.array([3.0, 0, 1])),
    "logsumexp": special.logsumexp,
    "spectrum": lambda v: jnp.abs(jnp.fft.rfft(v)),
}


def dealt(operations, hands, seed):
    """The names, shuffled and dealt out so that every one is in some hand."""
    names = np.random.default_rng(seed).permutation(list(operations)).tolist()
    return [names[hand::hands] or names[:1] for hand in range(hands)]


def chained(*steps):
    def function(v):
        for step in steps:
            v = jnp.asarray(step(v), float)
        return v

    return function


def finite(values):
    """NaN and the infinities as numbers of their own, since a replicate with one has failed."""
    return jnp.nan_to_num(jnp.asarray(values, float), nan=-77.0, posinf=88.0, neginf=-99.0)
