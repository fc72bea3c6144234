"""Ways to cut a sample into blocks, from which a mixture's components can start."""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array
from gofjax.numerics import weighted

# How many ways a sample is cut, and the most of its values that they are tried on.
_STARTS = 32
_MOST_VALUES = 1000


def thinned(x: Array, w: Array) -> tuple[Array, Array]:
    """The values in order with their weights; evenly spaced quantiles if there are many."""
    order = jnp.argsort(x)
    w = jnp.broadcast_to(w, x.shape)[order]
    x = x[order]
    if x.size <= _MOST_VALUES:
        return x, w
    shares = ((np.arange(_MOST_VALUES) + 0.5) / _MOST_VALUES).astype(x.dtype)
    return x[jnp.searchsorted(jnp.cumsum(w), shares)], jnp.full_like(shares, 1 / _MOST_VALUES)


def partitions(x: Array, w: Array, count: int) -> Array:
    """Rows that put each of the sorted values in one of `count` blocks.

    Blocks are equal in mass or in width, lie between the widest gaps, are nested about the middle,
    or are cut at random. Half of those are shuffled, for components of different families.
    """
    rng = np.random.default_rng(0)
    least, most = weighted.extremes(x, w)
    ranks = jnp.cumsum(w) - w / 2
    places = (x - least) / (most - least)
    even = np.arange(1, count) / count
    anywhere = rng.uniform(size=(_STARTS // 2 - 2, count - 1))
    gaps = jnp.diff(x, prepend=x[0])
    widest = jnp.sort(gaps)[-min(count - 1, x.size)]

    def cut(values: Array, cuts: np.ndarray) -> Array:
        return jnp.sum(values > cuts[..., None], -2)

    fixed = [cut(ranks, even), cut(places, even), jnp.cumsum(gaps >= widest)]
    fixed.append(cut(abs(2 * ranks - 1), even))
    drawn = jnp.stack([cut(ranks, anywhere), cut(places, anywhere)], 1).reshape(-1, x.size)
    labels = np.tile(np.arange(count), (len(drawn), 1))
    labels[len(drawn) // 2 :] = rng.permuted(labels[len(drawn) // 2 :], axis=1)
    return jnp.concatenate(
        [jnp.minimum(jnp.stack(fixed), count - 1), jnp.take_along_axis(labels, drawn, 1)]
    )
