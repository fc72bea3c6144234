"""Sums of likelihoods, which share parameters by name."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.inputs import join
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, record, replace, static
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.expansion import Expansion, Unpack
from gofjax.likelihoods.weights import ONCE, Weights

# A tuple with the `Weights` of each part.
Each = Any


@record
class Part:
    """A likelihood in a sum. Each pair in `swaps` is a name of its own and the sum's for it."""

    likelihood: Likelihood
    swaps: tuple[tuple[str, str], ...] = static(default=())

    def outer(self, name: str) -> str:
        return dict(self.swaps).get(name, name)

    def inner(self, name: str) -> str:
        """A parameter that shadows a renamed one gets a name that the part does not use."""
        own = {outer: inner for inner, outer in self.swaps}
        return own.get(name, f"other_{name}" if name in dict(self.swaps) else name)

    def view(self, params: PyTree) -> PyTree:
        return {self.inner(k): v for k, v in params.items()} if self.swaps else params

    def within(self, space: Space) -> Space:
        return replace(space, layout=space.layout.renamed(self.inner)) if self.swaps else space

    def through(self, unpack: Unpack) -> Unpack:
        return lambda theta: self.view(unpack(theta))


@record
class Joint(Likelihood):
    """Data and weights are tuples with an entry for each part."""

    parts: tuple[Part, ...]

    @staticmethod
    def of(*terms: Likelihood) -> "Joint":
        groups = (term.parts if isinstance(term, Joint) else (Part(term),) for term in terms)
        return Joint(sum(groups, ()))

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        wanted = [part.likelihood.parameters for part in self.parts]
        if not any(wanted):
            return super().arrange(p0, fixed)
        if type(p0) is not dict and len(self._observed) == 1:
            p0 = self._observed[0].likelihood.arrange(p0, fixed)
        if type(p0) is not dict:
            raise TypeError(
                "p0 must be a dict by name, since that is how the parts share parameters."
            )
        p0 = super().arrange(p0, fixed)
        needs = [
            (part.outer(k), v)
            for part, names in zip(self.parts, wanted, strict=False)
            for k, v in (names or {}).items()
        ]
        if missing := {name: None for name, required in needs if required and name not in p0}:
            raise ValueError(
                f"p0 has no starting value for {join(missing)}. Add it, or use fixed=."
            )
        if all(part.likelihood.parameters for part in self._observed) and (
            unknown := [name for name in p0 if name not in dict(needs)]
        ):
            raise ValueError(
                f"p0 names {join(map(repr, unknown))}, but the parameters are {join(dict(needs))}."
            )
        return {
            k: np.asarray(v) if isinstance(v, list) and np.isscalar(v[0]) else v
            for k, v in p0.items()
        }

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        found: dict[str, Any] = {}
        for part in self.parts:
            for name, (low, high) in part.likelihood.limits.items():
                old = found.get(part.outer(name), (-np.inf, np.inf))
                low, high = -np.inf if low is None else low, np.inf if high is None else high
                found[part.outer(name)] = max(old[0], low), min(old[1], high)
        return found

    @property
    def edge_parameters(self) -> tuple[str, ...]:
        return tuple(p.outer(name) for p in self.parts for name in p.likelihood.edge_parameters)

    def typical_data(self, params: PyTree) -> PyTree:
        data = [part.likelihood.typical_data(part.view(params)) for part in self._observed]
        return data if len(data) > 1 else data[0]

    def prepare(self, space: Space, data: Any) -> tuple[Self, PyTree, Each]:
        count = len(self._observed)
        if count > 1 and not (isinstance(data, tuple | list) and len(data) == count):
            raise ValueError(
                f"data must be a list of {count} data sets, one for each likelihood "
                "that takes data."
            )
        if count == 1 and isinstance(data, list) and len(data) == 1 and not np.isscalar(data[0]):
            try:
                return self._prepared(space, data)
            except (ValueError, TypeError):  # it is a list of one data set, and not the data set
                data = data[0]
        return self._prepared(space, data)

    def _prepared(self, space: Space, data: Any) -> tuple[Self, PyTree, Each]:
        count = len(self._observed)
        supply, ready = iter(data if count > 1 else [data]), []
        for part in self.parts:
            if part.likelihood.estimates_scale:
                raise ValueError(
                    "A curve in a sum, or with a prior, needs sigma: an unknown scale leaves its "
                    "weight against the other terms undecided."
                )
            own = None if part.likelihood.auxiliary else next(supply)
            ready.append(part.likelihood.prepare(part.within(space), own))
        return self._assembled(ready)

    def require_whole(self, data: PyTree, weights: Each) -> None:
        for one, d, w in self._with(data, weights):
            one.require_whole(d, w)

    def fault(self, params: PyTree, data: PyTree) -> str | None:
        faults = enumerate(self._each("fault", params, data), 1)
        return next((f"in term {i} of the sum, {fault}" for i, fault in faults if fault), None)

    def log_prob(self, params: PyTree, data: PyTree) -> Array:
        return jnp.concatenate(self._each("log_prob", params, data))

    def log_likelihood(self, params: PyTree, data: PyTree, weights: Each) -> Array:
        return sum(self._each("log_likelihood", params, data, weights))

    def total(self, params: PyTree, data: PyTree, weights: Each) -> Array:
        return sum(self._each("total", params, data, weights))

    def sample(self, key: Array, params: PyTree) -> PyTree:
        return self.redraw(key, params, (ONCE,) * len(self.parts))[0]

    @property
    def factored(self) -> bool:
        return all(part.likelihood.factored for part in self.parts)

    def units(self, data: PyTree) -> int:
        return sum(one.units(d) for one, d in self._with(data))

    def rows(self, data: PyTree, weights: Each) -> Array:
        return sum(one.rows(d, w) for one, d, w in self._with(data, weights))

    def capacity(self, data: PyTree) -> float:
        return sum(one.capacity(d) for one, d in self._with(data))

    def magnitude(self, data: PyTree) -> Array:
        return sum(one.magnitude(d) for one, d in self._with(data))

    def sample_size(self, data: PyTree, weights: Each) -> Array:
        return sum(one.sample_size(d, w) for one, d, w in self._with(data, weights))

    def guess(self, space: Space, data: PyTree, weights: Each) -> Array:
        if (i := self._sole) is None:
            return super().guess(space, data, weights)
        return self.parts[i].likelihood.guess(self.parts[i].within(space), data[i], weights[i])

    def confine(self, space: Space, data: PyTree, weights: Each) -> Space:
        for part, d, w in zip(self.parts, data, weights, strict=True):
            view = part.within(space)
            confined = part.likelihood.confine(view, d, w)
            space = space if confined is view else replace(confined, layout=space.layout)
        return space

    def irregular(self, space: Space, theta: Array) -> Array | None:
        masks = [part.likelihood.irregular(part.within(space), theta) for part in self.parts]
        return functools.reduce(
            operator.or_, [m for m in masks if m is not None], np.zeros(len(theta), bool)
        )

    def expand(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each, stable: bool
    ) -> Expansion:
        stable &= self.factored
        return functools.reduce(
            operator.add, self._at("expand", unpack, theta, data, weights, stable)
        )

    @property
    def convention(self) -> str:
        return "; ".join(dict.fromkeys(part.likelihood.convention for part in self._observed))

    def information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each
    ) -> Array | None:
        own = self._at("information", unpack, theta, data, weights)
        if all(matrix is None for matrix in own):
            return None
        local = self._at("expand", unpack, theta, data, weights, False)
        return sum(e.curvature if m is None else m for m, e in zip(own, local, strict=True))

    def expected_information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each
    ) -> Array | None:
        own = self._at("expected_information", unpack, theta, data, weights)
        return None if any(matrix is None for matrix in own) else sum(own)

    def expected_product(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each, vector: Array
    ) -> Array | None:
        own = self._at("expected_product", unpack, theta, data, weights, vector)
        return None if any(product is None for product in own) else sum(own)

    def scores(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each
    ) -> tuple[Array, Each]:
        every = zip(self.parts, self._at("scores", unpack, theta, data, weights), strict=True)
        # The cases come first, so that their labels line up wherever a constraint stands.
        own = [pair for _, pair in sorted(every, key=lambda item: item[0].likelihood.auxiliary)]
        counts = [jnp.ones(len(rows), rows.dtype) if w is None else w for rows, w in own]
        return jnp.concatenate([rows for rows, _ in own]), jnp.concatenate(counts)

    @property
    def weighted_events(self) -> bool:
        return any(part.likelihood.weighted_events for part in self.parts)

    def auxiliary_information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each
    ) -> Array:
        rows = [
            row
            for row in zip(self.parts, data, weights, strict=True)
            if row[0].likelihood.auxiliary
        ]
        own = (
            p.likelihood.expand(p.through(unpack), theta, d, w, False).curvature for p, d, w in rows
        )
        return sum(own, super().auxiliary_information(unpack, theta, data, weights))

    def score_variance(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Each
    ) -> Array | None:
        if not self.weighted_events:
            return None
        own, observed = (
            self._at(m, unpack, theta, data, weights) for m in ("score_variance", "information")
        )
        local = self._at("expand", unpack, theta, data, weights, False)
        choices = zip(own, observed, (e.curvature for e in local), strict=True)
        return sum(next(matrix for matrix in three if matrix is not None) for three in choices)

    def known_errors(self) -> PyTree:
        return [part.likelihood.known_errors() for part in self.parts]

    @property
    def title(self) -> str:
        return (
            f"Joint fit of {len(self.parts)} terms"
            if len(self.parts) > 1
            else self.parts[0].likelihood.title
        )

    def composition(self, data: PyTree, weights: Each) -> str | None:
        return "; ".join(
            filter(None, (one.composition(d, w) for one, d, w in self._with(data, weights)))
        )

    def remarks(self, params: PyTree) -> list[str]:
        return [text for remarks in self._each("remarks", params) for text in remarks]

    def predictor(self, params: PyTree, x: Any) -> Any:
        if len(self._observed) > 1 or self._observed[0].swaps:
            return super().predictor(params, x)
        return self._observed[0].likelihood.predictor(params, x)

    def r_squared(self, params: PyTree, data: PyTree, weights: Each) -> Array:
        i = self._sole
        return jnp.nan if i is None else self._each("r_squared", params, data, weights)[i]

    @property
    def default_test(self) -> str:
        return "pearson" if self._sole is None else self._observed[0].likelihood.default_test

    def ordered_tails(self, params: PyTree, data: PyTree) -> tuple[Array, Array]:
        if (i := self._sole) is None:
            return super().ordered_tails(params, data)
        return self.parts[i].likelihood.ordered_tails(self.parts[i].view(params), data[i])

    def recorded_like(self, params: PyTree, data: PyTree) -> tuple[Likelihood, str | None]:
        likelihoods, ties = zip(*self._each("recorded_like", params, data), strict=True)
        return self._replaced(likelihoods), next(filter(None, ties), None)

    def cells(self, params: PyTree, data: PyTree, weights: Each) -> Cells | None:
        own = self._each("cells", params, data, weights)
        return None if any(cells is None for cells in own) else Cells.joined(own)

    @property
    def fitted_to_cells(self) -> bool:
        return all(part.likelihood.fitted_to_cells for part in self.parts)

    def binned(self, bins: Any, params: PyTree, data: PyTree, weights: Each) -> Self:
        if bins is not None and all(part.likelihood.fitted_to_cells for part in self._observed):
            return super().binned(bins, params, data, weights)
        return self._replaced(
            one if one.fitted_to_cells else one.binned(bins, part.view(params), d, w)
            for part, (one, d, w) in zip(self.parts, self._with(data, weights), strict=True)
        )

    @property
    def can_simulate(self) -> bool:
        return all(part.likelihood.can_simulate for part in self.parts)

    def effective_count(self, params: PyTree, data: PyTree, weights: Each) -> Array:
        return jnp.min(jnp.array(self._each("effective_count", params, data, weights)))

    def asimov(self, params: PyTree, data: PyTree, weights: Each) -> tuple[Self, PyTree, Each]:
        return self._assembled(self._each("asimov", params, data, weights))

    def for_simulation(
        self, params: PyTree, data: PyTree, weights: Each, raw: bool
    ) -> tuple[Self, PyTree, Each]:
        return self._assembled(
            self._each("for_simulation", params, data, weights, (raw,) * len(self.parts))
        )

    @property
    def exchangeable(self) -> bool:
        return all(part.likelihood.exchangeable for part in self._observed)

    def redraw(self, key: Array, params: PyTree, weights: Each) -> tuple[PyTree, Each]:
        return self._drawn(key, lambda i, one, key, view: one.redraw(key, view, weights[i]), params)

    def resample(
        self, key: Array, params: PyTree, data: PyTree, weights: Each
    ) -> tuple[PyTree, Each]:
        """Each data set keeps its size, and one whose rows are not exchangeable is redrawn."""

        def draw(i: int, one: Likelihood, key: Array, view: PyTree) -> tuple[PyTree, Each]:
            if one.exchangeable:
                return one.resample(key, view, data[i], weights[i])
            return one.redraw(key, view, weights[i])

        return self._drawn(key, draw, params)

    @property
    def separable(self) -> bool:
        return all(part.likelihood.separable for part in self.parts)

    @property
    def summed(self) -> bool:
        return any(part.likelihood.summed for part in self.parts)

    def cases(self, data: PyTree) -> int:
        return sum(one.cases(d) for one, d in self._with(data) if not one.auxiliary)

    def select_cases(self, labels: Array) -> Array:
        return labels if self._sole is None else self._observed[0].likelihood.select_cases(labels)

    def case_weights(self, data: PyTree, weights: Each) -> Array | None:
        own = [
            (one.cases(d), one.case_weights(d, w))
            for one, d, w in self._with(data, weights)
            if not one.auxiliary
        ]
        if all(w is None for _, w in own):
            return None
        return jnp.concatenate([jnp.ones(count, int) if w is None else w for count, w in own])

    def reweighted(self, data: PyTree, weights: Each, change: Weights) -> Each:
        changed = []
        for one, d, w in self._with(data, weights):
            count = 0 if one.auxiliary else one.cases(d)
            own = jax.tree.map(operator.itemgetter(slice(count)), change)
            changed.append(one.reweighted(d, w, own) if count else w)
            change = jax.tree.map(operator.itemgetter(slice(count, None)), change)
        return tuple(changed)

    def minibatch(
        self, params: PyTree, data: PyTree, weights: Each, picks: Array, like: Any = None
    ) -> tuple[Self, PyTree, Each]:
        likes = (
            [None] * len(self.parts) if like is None else [part.likelihood for part in like.parts]
        )
        return self._assembled(
            self._each("minibatch", params, data, weights, [picks] * len(likes), likes)
        )

    @property
    def _observed(self) -> list[Part]:
        return [part for part in self.parts if not part.likelihood.auxiliary]

    @property
    def _sole(self) -> int | None:
        """The place of the part that takes data, if only one does."""
        places = [i for i, part in enumerate(self.parts) if not part.likelihood.auxiliary]
        return places[0] if len(places) == 1 else None

    def _with(self, *columns: Any) -> Iterator[tuple[Any, ...]]:
        return zip((part.likelihood for part in self.parts), *columns, strict=True)

    def _each(self, method: str, params: PyTree, *columns: Any) -> list[Any]:
        """Call a method that starts with the parameters on every part."""
        rows = zip(self.parts, *columns, strict=True)
        return [getattr(part.likelihood, method)(part.view(params), *own) for part, *own in rows]

    def _at(
        self, method: str, unpack: Unpack, theta: Array, data: PyTree, weights: Each, *more: Any
    ) -> list[Any]:
        rows = zip(self.parts, data, weights, strict=True)
        return [
            getattr(p.likelihood, method)(p.through(unpack), theta, d, w, *more) for p, d, w in rows
        ]

    def _drawn(self, key: Array, draw: Callable[..., Any], params: PyTree) -> tuple[PyTree, Each]:
        keys = jax.random.split(key, len(self.parts))
        pairs = [draw(i, p.likelihood, keys[i], p.view(params)) for i, p in enumerate(self.parts)]
        data, weights = zip(*pairs, strict=True)
        return data, weights

    def _replaced(self, likelihoods: Any) -> Self:
        pairs = zip(self.parts, likelihoods, strict=True)
        return replace(self, parts=tuple(replace(part, likelihood=one) for part, one in pairs))

    def _assembled(self, triples: list[Any]) -> tuple[Self, PyTree, Each]:
        likelihoods, data, weights = zip(*triples, strict=True)
        return self._replaced(likelihoods), data, weights
