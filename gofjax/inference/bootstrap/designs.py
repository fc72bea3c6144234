"""How rows are resampled: singly, in clusters, within strata, or in blocks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import widest_float, xp
from gofjax.engine.base.records import Array, Number, PyTree, length, record, static
from gofjax.engine.base.shell import check
from gofjax.inputs.arrays import as_count
from gofjax.numerics import random, samplers

# With more groups than this, the jackknife leaves out several at a time.
MOST_DELETIONS = 2000


@record
class Design:
    """A resample draws `count` groups. A group is a row, or a cluster of rows."""

    count: int = length()
    # Each row's cluster, and each group's stratum.
    clusters: Array | None = None
    strata: Array | None = None
    # For strata: the groups in stratum order, and where each group's stratum starts, and its size.
    lookup: tuple[Array, Array, Array] | None = None
    block: int = static(default=1)

    @staticmethod
    def of(rows: int, clusters: Array | None, strata: Array | None, block: int | None) -> "Design":
        """From codes 0, 1, ... for each row."""
        if block is not None:
            if clusters is not None or strata is not None:
                raise ValueError("block is for one series, so it excludes clusters and strata.")
            if as_count("block", block) > rows // 2:
                raise ValueError(f"block is {block}, but must be at most half of the {rows} rows.")
            return Design(rows, block=int(block))
        count = rows if clusters is None else int(clusters.max()) + 1
        if count < 2:
            raise ValueError("There must be at least two rows, or clusters, to resample.")
        if strata is None:
            return Design(count, clusters)
        if clusters is not None:
            of_cluster = strata[np.unique(clusters, return_index=True)[1]]
            if np.any(of_cluster[clusters] != strata):
                raise ValueError("Each of the clusters must lie within one of the strata.")
            strata = of_cluster
        sizes = np.bincount(strata)
        firsts = np.cumsum(sizes) - sizes
        lookup = (np.argsort(strata, kind="stable"), firsts[strata], sizes[strata])
        return Design(count, clusters, strata, lookup)

    @check
    def require_scatter(self, counts: Array | None = None) -> None:
        """Refuse a stratum of one group; or with each row's `counts`, of one observation."""
        if self.strata is None:
            return
        lone = np.bincount(self.strata, counts if self.clusters is None else None) == 1
        if lone.any():
            unit = "row" if self.clusters is None else "cluster"
            raise ValueError(
                f"{lone.sum():,} of the strata have only one {unit}, which cannot show their "
                "scatter. Merge each with a like stratum."
            )

    @property
    def is_simple(self) -> bool:
        """Whether it draws single rows from them all."""
        return self.clusters is None and self.strata is None and self.block == 1

    @property
    def units(self) -> float:
        """How many independent things it draws."""
        return self.count / self.block

    @property
    def most_together(self) -> int:
        """The most rows that are drawn as one."""
        if self.clusters is None:
            return self.block
        return int(np.bincount(self.clusters).max())

    @property
    def df(self) -> Number:
        """The degrees of freedom that they leave for the scatter."""
        return self.units - self.strata_count

    @property
    def strata_count(self) -> Number:
        if self.strata is None:
            return 1
        return self.strata.max() + 1

    @property
    def label(self) -> str:
        parts = {
            f"{self.count} clusters": self.clusters is not None,
            "within strata": self.strata is not None,
            f"circular blocks of {self.block}": self.block > 1,
        }
        return "".join(f", {text}" for text, used in parts.items() if used)

    def draw(self, key: Array) -> Array:
        """The group that takes the place of each group."""
        if self.lookup is not None:
            order, first, size = self.lookup
            # Hesterberg's (2004) bootknife: each stratum first loses one group at random. Drawing
            # from all m would give only (m - 1) / m of its variance.
            lost = (random.uniform(key, (self.count,), 1)[first] * size).astype(np.int32)
            ahead = 1 + (random.uniform(key, (self.count,)) * (size - 1)).astype(np.int32)
            return order[first + (lost + ahead) % size]
        starts = random.indices(key, (-(-self.count // self.block),), self.count)
        if self.block == 1:
            return starts
        blocks = starts[:, None] + np.arange(self.block, dtype=np.int32)
        return blocks.reshape(-1)[: self.count] % self.count

    def counts(self, key: Array) -> Array:
        """How often each group appears."""
        if self.lookup is None and self.block == 1:
            return samplers.resample_counts(key, self.count, widest_float())
        return jnp.zeros(self.count, widest_float()).at[self.draw(key)].add(1)

    def redistribute(self, key: Array, counts: Array) -> Array:
        """Each row's new count, when each stratum's observations are drawn as in `draw`."""
        assert self.lookup is not None and self.strata is not None
        order, first, size = self.lookup
        ordered = jnp.asarray(counts, widest_float())[order]
        before = jnp.append(0, jnp.cumsum(ordered))
        start = before[first[order]]
        end = before[(first + size)[order]]
        key, knife = jax.random.split(key)
        lost = start + random.uniform(knife, (self.count,))[first[order]] * (end - start)
        loses = (before[:-1] <= lost) & (lost < before[1:]) & (end - start > 1)
        yet_to_lose = (before[:-1] <= lost) & (end - start > 1)
        chances = (ordered - loses) / jnp.maximum(end - before[:-1] - yet_to_lose, 1)
        opens = first[order] == jnp.arange(self.count)

        def next_row(left: PyTree, row: tuple[Array, ...]) -> PyTree:
            key, chance, opens, total = row
            left = jnp.where(opens, total, left)
            drawn = samplers.binomial(key, left, jnp.minimum(chance, 1))
            return left - drawn, drawn

        rows = (jax.random.split(key, self.count), chances, opens, jnp.round(end - start))
        return jnp.zeros_like(ordered).at[order].set(lax.scan(next_row, before[0], rows)[1])

    def signs(self, key: Array) -> Array:
        """A random sign for each group, shared within a block."""
        signs = jnp.where(random.uniform(key, (-(-self.count // self.block),)) < 0.5, -1, 1)
        return jnp.repeat(signs, self.block)[: self.count]

    def to_rows(self, by_group: Array) -> Array:
        if self.clusters is None:
            return by_group
        return by_group[self.clusters]

    def deletions(self, most: int | None = MOST_DELETIONS) -> np.ndarray:
        """The groups that each jackknife replicate leaves out, as rows of equal length."""
        width = max(self.block, -(-self.count // (most or self.count)))
        shuffled = width > 1 and self.block == 1
        if shuffled:
            order = np.random.default_rng(0).permutation(self.count)
        else:
            order = np.arange(self.count)
        if shuffled and self.strata is not None:
            order = order[np.argsort(self.strata[order], kind="stable")]
        return order[: self.count - self.count % width].reshape(-1, width).astype(np.int32)

    def influence(self, left_out: Array, deletions: np.ndarray) -> Array:
        """Influence values from the estimates with each of `deletions` left out."""
        strata = 0 * deletions[:, 0] if self.strata is None else self.strata[deletions[:, 0]]
        good = ~xp.isnan(left_out)
        left_out = xp.where(good, left_out, 0)
        influence = xp.zeros(())
        for stratum in np.unique(strata):
            own = good & (strata == stratum)[:, None]
            size = xp.maximum(own.sum(0), 1)
            influence = (
                influence + own * ((own * left_out).sum(0) / size - left_out) * (size - 1) / size
            )
        return influence
