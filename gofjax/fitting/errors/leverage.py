"""How much of a fit each cluster decides, and what that does to a sandwich.

Fitting pulls a cluster's score towards zero by its leverage. Bell and McCaffrey (2002) undo that,
and give the result the degrees of freedom that it would have if the model held. Rows that are not
clustered are clusters of one. All is in coordinates where the information is the identity.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, record
from gofjax.model.capabilities.cases import case_count, information_roots, scores_at
from gofjax.model.capabilities.curvature import auxiliary_information
from gofjax.model.problem import Problem, total
from gofjax.numerics.linalg import Spectrum, covariance_root, triangle

# How the clusters' errors go together is summed over the heaviest of them: so many, or fewer if
# their matrix for a joint test would have more than so many rows.
_HEAVIEST = 400
_MOST_ROWS = 5000
_AT_ONCE = 4_000_000
# So many quantities are taken side by side, if there is room.
_SIDE_BY_SIDE = 32


@record
class Clusters:
    """Each of `members` has a row for each cluster of about one size: its cases, padded with -1."""

    codes: Array
    members: Sequence[Array]

    @staticmethod
    def of(codes: np.ndarray) -> "Clusters":
        sizes = np.bincount(codes)
        order = np.argsort(codes, kind="stable")
        firsts = np.cumsum(sizes) - sizes
        classes = np.ceil(np.log2(sizes) / 2)
        members = []
        for own in (classes == size for size in np.unique(classes)):
            places = np.arange(sizes[own].max())
            rows = order[np.minimum(firsts[own, None] + places, len(order) - 1)]
            members.append(np.where(places < sizes[own, None], rows, -1).astype(np.int32))
        return Clusters(codes, members)

    @property
    def count(self) -> int:
        return sum(rows.shape[-2] for rows in self.members)

    def gathered(self, by_case: Array) -> list[Array]:
        """For each of `members`, its cases' entries, with zeros for the padding."""
        shape = (1,) * (by_case.ndim - 1)
        return [
            jnp.where(rows.reshape(rows.shape + shape) >= 0, by_case[rows], 0)
            for rows in self.members
        ]

    def in_order(self, by_cluster: Sequence[Array]) -> Array:
        """From an array for each of `members`, one that has a row for each code."""
        firsts = jnp.concatenate([rows[:, 0] for rows in self.members])
        return jnp.concatenate(by_cluster)[jnp.argsort(self.codes[firsts])]


@record
class Block:
    """Some clusters. The `axes` of each are orthogonal rows, whose squares are its leverages."""

    axes: Array
    scores: Array
    # How many independent clusters each stands for, as a row of a table of frequencies does.
    times: Array

    @property
    def leverages(self) -> Array:
        return jnp.sum(self.axes**2, -1)

    @property
    def alone(self) -> Array:
        """The axes that no other cluster knows anything of, so that their scores are zero."""
        return self.leverages > 1 - epsilon(self.axes) ** 0.5

    def inflation(self, power: float) -> Array:
        return jnp.where(self.alone, 0, jnp.where(self.alone, 1, 1 - self.leverages) ** -power)

    def restored(self, scores: Array, power: float) -> Array:
        """What to add to whitened scores to put back what fitting took out of them."""
        leverages = self.leverages
        gain = (self.inflation(power) - 1) / jnp.where(leverages > 0, leverages, 1)
        along = jnp.einsum("gkp,gp->gk", self.axes, scores)
        return jnp.einsum("gk,gkp->gp", gain * along, self.axes)


@record
class Leverage:
    """A gradient times `whitener` is in these coordinates, and times `colour` is back again."""

    blocks: list[Block]
    whitener: Array
    colour: Array
    # The information from constraints and bounds, whose scatter is known.
    known: Array

    @staticmethod
    def of(
        problem: Problem, theta: Array, clusters: Clusters | None, pressure: Array
    ) -> "Leverage":
        """The scores are left as they are, and only they have derivatives."""
        cases = case_count(problem)
        scores, count = scores_at(problem, theta)
        count = jnp.ones(cases, theta.dtype) if count is None else count[:cases].astype(theta.dtype)
        scores = jnp.where(
            count[:, None] > 0, scores[:cases], 0
        )  # any further rows are constraints
        problem, theta, pressure, held = lax.stop_gradient((problem, theta, pressure, count))
        roots = information_roots(problem, theta)
        roots = jnp.where(jnp.isfinite(roots) & (held > 0)[:, None, None], roots, 0)
        counted = roots * jnp.sqrt(held)[:, None, None]
        known = auxiliary_information(problem, theta) + jnp.diag(pressure)
        root = triangle(
            jnp.concatenate([counted.reshape(-1, len(theta)), covariance_root(known).T])
        )
        scale = jnp.linalg.norm(root, axis=0)
        whitener = Spectrum.of(root, root, scale, scale > 0).whitener
        if clusters is None:
            blocks = [Block(_orthogonal(roots @ whitener), scores, count)]
        else:
            parts = map(clusters.gathered, (counted @ whitener, scores * count[:, None]))
            blocks = list(map(_block_of, *parts))
        colour = (root @ whitener).T @ root
        return Leverage(blocks, whitener, colour, whitener.T @ known @ whitener)

    @property
    def unseen(self) -> Array:
        """The projection on the directions that rest on one cluster, and so show no scatter."""
        axes = [(b.axes * b.alone[..., None]).reshape(-1, len(self.known)) for b in self.blocks]
        return total(rows.T @ rows for rows in axes)

    def law(self, contrasts: Array, power: float) -> tuple[Array, Array]:
        """The sandwich's degrees of freedom for some contrasts together, and its mean over theirs.

        They are orthonormal rows, or zero. For several, it is Wishart's law with the same total
        variance (Pustejovsky and Tipton 2018).
        """
        used = jnp.any(contrasts != 0, 1)
        size = jnp.sum(used)
        weights = [
            block.axes @ contrasts.T * block.inflation(power)[..., None] for block in self.blocks
        ]
        shares = [b.times[:, None] * jnp.maximum(1 - b.leverages, 0) for b in self.blocks]
        mean = contrasts @ self.known @ contrasts.T + total(
            jnp.einsum("gks,gkt->st", w * share[..., None], w)
            for w, share in zip(weights, shares, strict=True)
        )
        unit = Spectrum.of(mean, None, jnp.ones(len(mean), mean.dtype), used).whitener
        parts = [_variance(b, w @ unit) for b, w in zip(self.blocks, weights, strict=True)]
        pulls = jnp.concatenate([heavy for _, heavy in parts])
        together = jnp.einsum("gsp,htp->ghst", pulls, pulls)
        variance = total(own for own, _ in parts) + jnp.sum(_squares(together))
        return size * (size + 1) / variance, jnp.trace(mean) / size

    def laws(self, gradients: Array, power: float) -> tuple[Array, Array]:
        """`law` for each row of `gradients` by itself."""

        def alone(contrast: Array) -> tuple[Array, Array]:
            return self.law(contrast[None] / jnp.linalg.norm(contrast), power)

        each = sum(block.axes.shape[0] * block.axes.shape[1] for block in self.blocks)
        batch = _SIDE_BY_SIDE if each < _AT_ONCE // _SIDE_BY_SIDE else 1
        return lax.map(alone, gradients @ self.whitener, batch_size=batch)


def _block_of(roots: Array, scores: Array) -> Block:
    """Each has an axis for the clusters, and then one for their cases."""
    axes = _orthogonal(roots.reshape(roots.shape[0], -1, roots.shape[-1]))
    return Block(axes, scores.sum(1), jnp.ones(roots.shape[0], scores.dtype))


def _orthogonal(roots: Array) -> Array:
    if roots.shape[1] == 1:
        return roots
    _, sizes, axes = jnp.linalg.svd(roots, full_matrices=False)
    return sizes[..., None] * axes


def _variance(block: Block, weights: Array) -> tuple[Array, Array]:
    """What each cluster adds to that of the sandwich, and how the heaviest move the fit."""
    leverages = block.leverages
    times = block.times
    overlaps = weights @ weights.swapaxes(1, 2)  # which has the traces of the larger matrix

    def squares(shares: Array) -> Array:
        return _squares(overlaps * shares[:, None])

    own = squares(1 - leverages)
    taken = squares(leverages)
    count = min(times.shape[0], _HEAVIEST, _MOST_ROWS // weights.shape[-1])
    heavy = jnp.argsort(-times * own)[:count]
    pulls = jnp.einsum("gks,gkp->gsp", weights[heavy], block.axes[heavy])
    alone = times @ own + (times**2 - times) @ taken - times[heavy] ** 2 @ taken[heavy]
    return alone, pulls * jnp.sqrt(times[heavy])[:, None, None]


def _squares(matrices: Array) -> Array:
    """The total variance of a Wishart matrix with each of these means."""
    traces = jnp.trace(matrices, axis1=-2, axis2=-1)
    return traces**2 + jnp.sum(matrices * matrices.swapaxes(-1, -2), (-2, -1))
