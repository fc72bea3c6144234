"""A regression's likelihood and its derivatives.

Each row's cost depends on the parameters through a few inputs. So it is differentiated in those
alone, whatever the number of coefficients, and the designs carry the result to the parameters.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Params
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, length, record, replace, static
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.curvature import Curvature
from gofjax.model.expansion import Expansion, along
from gofjax.model.model import Point
from gofjax.model.observations import Observations, weigh
from gofjax.model.problem import total
from gofjax.numerics.linalg import Spectrum, covariance_root, triangle
from gofjax.numerics.products import weighted_products
from gofjax.regressions.families.outcomes import ExponentialOutcome, Outcome
from gofjax.regressions.families.weights import PRECISION, Weights
from gofjax.regressions.formulas.axis import Axis
from gofjax.regressions.generalised import edges
from gofjax.regressions.generalised.design import Design

# A value for each row, for each pair of inputs i ≥ j.
Pairs = list[list[Array]]


@dataclasses.dataclass(frozen=True)
class Description:
    """What the user said that no number depends on."""

    family: str
    response: str = ""
    # The label that counts as a success.
    event: str | None = None
    # Each of offset, exposure, trials and weights that was given, with its column if it was named.
    given: tuple[tuple[str, str | None], ...] = ()


@record
class Linked(Curvature, Cases):
    outcome: Outcome
    # One for each of the outcome's links.
    designs: tuple[Design, ...]
    trials: Array | None
    axis: Axis | None
    size: int = length()
    described: Description = static()
    # Where a link has an edge, a bound on how hard the data can press a row against it.
    most_pull: Array | None = dataclasses.field(default=None, kw_only=True)
    weights: Weights | None = dataclasses.field(default=None, kw_only=True)

    absent = "This is for a regression from gj.glm."
    factored = separable = True

    def units(self, values: PyTree) -> int:
        return self.size

    def log_prob(self, params: Params, values: PyTree) -> Array:
        return weigh(self.outcome.log_prob(self.inputs(params), values), self.powers)

    def costs(self, params: Params, values: PyTree) -> Array:
        return self._costs(self.outcome, self.inputs(params), values)

    @property
    def powers(self) -> Array | None:
        """The weights, if they multiply the log-likelihood, which then draws no responses."""
        if self.weights is None or self.weights.precisions:
            return None
        return self.weights.values

    @property
    def groups(self) -> list[tuple[str, ...]]:
        """The names of the parameters behind each input."""
        plain = self.outcome.fitted[len(self.designs) :]
        return [*(design.names for design in self.designs), *((name,) for name in plain)]

    def inputs(self, params: Params) -> Params:
        return self._inputs([jnp.stack([params[name] for name in own]) for own in self.groups])

    def inputs_at(self, at: Point) -> Params:
        """The same, straight from the vector, which is far less code for many coefficients."""
        full = at.space.fill(at.theta)
        return self._inputs([_entries(full, own) for own in self.entries(at)])

    def entries(self, at: Point) -> list[np.ndarray]:
        """Where each group is in the full vector."""
        offsets = {leaf.name: leaf.offset for leaf in at.space.layout.leaves}
        return [np.array([offsets[name] for name in own]) for own in self.groups]

    def take(self, rows: Array) -> Self:
        designs = tuple(design.take(rows) for design in self.designs)
        columns = {"trials": self.trials, "weights": self.weights}
        columns = jax.tree.map(lambda own: xp.take(own, rows), columns)
        axis = self.axis and self.axis.take(rows)
        return replace(self, designs=designs, axis=axis, size=rows.shape[0], **columns)

    def slopes(self, inputs: Params, values: PyTree) -> list[Array]:
        """Of each row's cost, in each input."""
        costs, entries = self._of_entries(inputs, values)
        return [along(costs, i)(entries) for i in range(len(entries))]

    def curvatures(self, inputs: Params, values: PyTree) -> Pairs:
        costs, entries = self._of_entries(inputs, values)
        size = range(len(entries))
        return [[along(along(costs, i), j)(entries) for j in range(i + 1)] for i in size]

    def row_information(self, inputs: Params, values: PyTree) -> Pairs:
        """What errors come from: as in R, the expected information about a classical mean."""
        if self.kinked:
            slopes = self.slopes(inputs, values)
            return [[a * b for b in slopes[: i + 1]] for i, a in enumerate(slopes)]
        if not isinstance(self.outcome, ExponentialOutcome):
            return self.curvatures(inputs, values)
        weights = weigh(self.outcome.weights(inputs), self.powers)
        others = self.curvatures(inputs, values)[1:] if len(self.groups) > 1 else []
        return [[weights], *([jnp.zeros_like(weights), *row[1:]] for row in others)]

    def pulls(self, inputs: Params, values: Array) -> Array:
        """Each response less its mean, over its standard deviation."""
        mean, variance, *_ = self.outcome.moments(inputs)
        if self.powers is not None:
            variance = variance / self.powers
        return jnp.where(values == mean, 0, (values - mean) / jnp.sqrt(variance))

    def deviances(self, inputs: Params, values: PyTree) -> Array:
        return weigh(self.outcome.deviances(inputs, values), self.powers)

    def deviance_residuals(self, inputs: Params, values: PyTree) -> Array:
        """In standard deviations. A response that a higher mean would suit has a positive one."""
        outcome = self.outcome
        eta = inputs[self.outcome.main]
        if isinstance(outcome, ExponentialOutcome):
            side = values - outcome.moments(inputs)[0]
        else:
            side = -self.slopes(inputs, values)[0] * along(
                lambda own: outcome.link.inverse(*own), 0
            )([eta])
        return jnp.sign(side) * jnp.sqrt(self.deviances(inputs, values))

    def cost_and_gradient(self, at: Point) -> tuple[Array, Array]:
        value, slopes = self._cost_and_slopes(at, self.inputs_at(at))
        return value, self._to_theta(at, slopes)

    def expand(self, at: Point, stable: bool) -> Expansion:
        inputs = self.inputs_at(at)
        factor = at.observed.factor
        value, slopes = self._cost_and_slopes(at, inputs)
        gradient = self._to_theta(at, slopes)
        matrix = _products(
            self._columns(stable), self.curvatures(inputs, at.values), factor, stable
        )
        if not stable:
            return Expansion(value, gradient, self._both_sides(at, matrix))
        if not isinstance(self.outcome, ExponentialOutcome) and at.space.bounded:
            apart = self._pressed(at, slopes)
            matrix = jnp.where(
                (apart | apart[:, None]) & ~np.eye(len(matrix), dtype=bool), 0, matrix
            )
        root = self._to_theta(at, self._root(matrix))
        if root.shape[0] != root.shape[1]:
            root = triangle(root)
        return Expansion(value, gradient, root.T @ root, root)

    def information(self, at: Point) -> Array | None:
        if self._steps_by_another:
            return self.summed_information(at)
        return None

    def information_along(self, at: Point, directions: Array) -> Array | None:
        if not self._steps_by_another or all(design.triangle is None for design in self.designs):
            return None
        rows = self.row_information(self.inputs_at(at), at.values)
        matrix = _products(self._columns(True), rows, at.observed.factor, True)
        stable = self._to_theta(at, self._from_stable(jnp.eye(len(matrix), dtype=matrix.dtype)))
        return (stable @ directions).T @ matrix @ (stable @ directions)

    @property
    def _steps_by_another(self) -> bool:
        """Whether the solver's curvature may not be the information, as where it is indefinite."""
        return not self.outcome.canonical

    def summed_information(self, at: Point) -> Array:
        rows = self.row_information(self.inputs_at(at), at.values)
        return self._both_sides(at, _products(self._columns(False), rows, at.observed.factor, True))

    def magnitude(self, observed: Observations) -> Array | int:
        if self.outcome.family.discrete:
            sizes = weigh(self.outcome.points(observed.values), self.powers)
            return self.size + jnp.sum(weigh(sizes, observed.factor))
        return self.size

    @property
    def ignores_data(self) -> bool:
        return self.outcome.canonical

    @property
    def costly_curvature(self) -> bool:
        return not self.kinked

    @property
    def one_optimum(self) -> bool:
        return self.outcome.one_optimum

    @property
    def has_stiff_penalty(self) -> bool:
        return self.most_pull is not None

    @property
    def kinked(self) -> bool:
        return self.outcome.family.smoothed() is not self.outcome.family

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        slopes = jnp.stack(self.slopes(self.inputs_at(at), at.values), -1)
        return self._rows(at, -slopes[:, None])[:, 0], at.observed.count

    def score_squares(self, at: Point, directions: Array) -> Array:
        slopes = self.slopes(self.inputs_at(at), at.values)
        own = self._from_theta(at, directions)
        parts = jnp.split(own, np.cumsum([len(group) for group in self.groups])[:-1], axis=1)
        moves = [part @ columns for part, columns in zip(parts, self._columns(False), strict=True)]
        inputs = range(len(slopes))
        return total(
            (moves[i] * moves[j]) @ weigh((1 + (i > j)) * slopes[i] * slopes[j], at.observed.count)
            for i in inputs
            for j in inputs[: i + 1]
        )

    def information_roots(self, at: Point) -> Array:
        rows = self.row_information(self.inputs_at(at), at.values)
        if len(rows) == 1:
            return self._rows(at, jnp.sqrt(jnp.maximum(rows[0][0], 0))[:, None, None])
        size = range(len(rows))
        matrices = jnp.array([[rows[max(i, j)][min(i, j)] for j in size] for i in size])
        # A row's curvature can be indefinite. In its own units, dropping the negative part could
        # swell the rest without limit, so all rows have the same.
        scale = jnp.sqrt(jnp.nan_to_num(jnp.abs(jnp.diagonal(matrices)), posinf=0).mean(0))
        roots = jax.vmap(lambda own: covariance_root(own, scale), 2)(matrices)
        return self._rows(at, roots.swapaxes(1, 2))

    def _cost_and_slopes(self, at: Point, inputs: Params) -> tuple[Array, Array]:
        """The cost, and its derivatives in the model's own parameters."""
        factor = at.observed.factor
        costs, entries = self._of_entries(inputs, at.values)
        slopes = zip(self._columns(False), self.slopes(inputs, at.values), strict=True)
        parts = [columns @ weigh(slope, factor) for columns, slope in slopes]
        return jnp.sum(weigh(costs(entries), factor)), jnp.concatenate(parts)

    def _inputs(self, groups: Sequence[Array]) -> Params:
        own = [
            design.predictor(values) for design, values in zip(self.designs, groups, strict=False)
        ]
        own += [values[0] for values in groups[len(own) :]]
        trials = 1.0 if self.trials is None else self.trials
        known: Params = dict.fromkeys(self.outcome.family.known, jnp.asarray(trials, own[0].dtype))
        if self.weights is not None and self.weights.precisions:
            known[PRECISION] = self.weights.values
        return dict(zip(self.outcome.fitted, own, strict=True)) | known

    def _costs(self, outcome: Outcome, inputs: Params, values: PyTree) -> Array:
        if self.most_pull is None:
            return weigh(outcome.costs(inputs, values), self.powers)
        return weigh(edges.penalised_costs(outcome, inputs, values, self.most_pull), self.powers)

    def _of_entries(
        self, inputs: Params, values: PyTree
    ) -> tuple[Callable[[list[Array]], Array], list[Array]]:
        names = self.outcome.fitted
        outcome = self.outcome
        if self.kinked:
            outcome = replace(outcome, family=outcome.family.smoothed())

        def costs(entries: list[Array]) -> Array:
            return self._costs(outcome, inputs | dict(zip(names, entries, strict=True)), values)

        return costs, [inputs[name] for name in names]

    def _columns(self, stable: bool) -> list[Array]:
        """For each input. A parameter with no formula has a column of ones."""
        own = [design.stable if stable else design.columns for design in self.designs]
        return own + [jnp.ones((1, self.size), own[0].dtype)] * (len(self.groups) - len(own))

    def _pressed(self, at: Point, gradient: Array) -> Array:
        """Which stable columns are a parameter that the data press against its bound.

        The cost need not curve upwards there, and `_root` would pass that on to the others.
        """
        places = np.concatenate(self.entries(at))
        values = at.space.fill(at.theta)[places]
        lower = at.space.lower[places]
        upper = at.space.upper[places]
        outwards = (values <= lower) & (gradient >= 0) | (values >= upper) & (gradient <= 0)
        mixed = {name for own in self.designs if own.triangle is not None for name in own.names}
        return outwards & np.array([name not in mixed for own in self.groups for name in own])

    def _root(self, matrix: Array) -> Array:
        """From the curvature in the stable columns. Downward curves count by their size."""
        scale = jnp.sqrt(jnp.abs(jnp.diag(matrix)))
        spectrum = Spectrum.of(matrix, None, scale, scale > 0)
        sizes = jnp.where(spectrum.kept, jnp.sqrt(jnp.abs(spectrum.values)), 0)
        return self._from_stable((spectrum.vectors * sizes).T * scale)

    def _from_stable(self, root: Array) -> Array:
        """From a last axis for the stable columns to one for the coefficients."""
        if all(design.triangle is None for design in self.designs):
            return root
        changes = [d.triangle for d in self.designs] + [None] * (
            len(self.groups) - len(self.designs)
        )
        parts = jnp.split(root, np.cumsum([len(own) for own in self.groups])[:-1], axis=1)
        pairs = zip(parts, changes, strict=True)
        return jnp.concatenate([a if change is None else a @ change for a, change in pairs], 1)

    def _rows(self, at: Point, of_inputs: Array) -> Array:
        """From an array whose first axis is the rows and whose last is the inputs."""
        columns = enumerate(self._columns(False))
        parts = [of_inputs[..., i, None] * own.T[:, None] for i, own in columns]
        return self._to_theta(at, jnp.concatenate(parts, -1))

    def _to_theta(self, at: Point, values: Array) -> Array:
        """From a last axis for the model's own parameters to one for the free ones."""
        sources = at.space.sources[np.concatenate(self.entries(at))]
        size = at.space.size
        if np.array_equal(sources, np.arange(size)):
            return values
        return values @ (sources[:, None] == np.arange(size)).astype(values.dtype)

    def _from_theta(self, at: Point, moves: Array) -> Array:
        """The other way, for moves of the parameters."""
        return at.space.fill(moves, 0.0)[..., np.concatenate(self.entries(at))]

    def _both_sides(self, at: Point, matrix: Array) -> Array:
        return self._to_theta(at, self._to_theta(at, matrix).T)


def _entries(full: Array, places: np.ndarray) -> Array:
    in_order = np.array_equal(places, places[0] + np.arange(len(places)))
    if in_order:
        return full[places[0] : places[-1] + 1]
    return full[places]


def _products(columns: list[Array], rows: Pairs, factor: Array | None, alone: bool) -> Array:
    """The sum over the rows of each pair of columns, times that row's entry for their inputs."""

    def block(i: int, j: int) -> Array:
        return weighted_products(columns[i], columns[j], weigh(rows[i][j], factor), alone)

    size = range(len(columns))
    lower = [[block(i, j) for j in range(i + 1)] for i in size]
    return jnp.block([[lower[i][j] if j <= i else lower[j][i].T for j in size] for i in size])
