"""Sums of likelihoods, which share parameters by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.distributions.base.family import Limits
from gofjax.engine.base.records import PyTree, record, replace, static
from gofjax.inputs.arrays import join
from gofjax.inputs.layout import Layout
from gofjax.likelihoods.base.custom import specified
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.model.capabilities.scale import estimates_scale
from gofjax.model.parameters import Space
from gofjax.model.problem import AsVector, Problem, Renaming, total


@record
class Sum(Specification):
    """It binds to a problem with a term for each part. How terms add is for each capability."""

    parts: tuple[Specification, ...]
    names: tuple[Renaming, ...] = static()

    @staticmethod
    def of(*likelihoods: Likelihood) -> "Sum":
        sums = [
            one if isinstance(one, Sum) else Sum((specified(one),), (Renaming(),))
            for one in likelihoods
        ]
        return Sum(total(one.parts for one in sums), total(one.names for one in sums))

    def with_names(self, names: dict[str, str]) -> "Sum":
        known = self.parameters
        unknown = known is not None and not set(names) <= set(known)
        if unknown or len(set(names.values())) < len(names):
            raise ValueError(f"Cannot rename {names}: the parameters are {list(known or ())}.")

        def composed(old: Renaming) -> Renaming:
            fresh = {k: v for k, v in names.items() if old.inner(k) == k}
            return Renaming(tuple((fresh | {k: names.get(v, v) for k, v in old.pairs}).items()))

        return Sum(self.parts, tuple(map(composed, self.names)))

    @property
    def parameters(self) -> dict[str, bool] | None:
        if all(part.parameters for part, _ in self._taking_data):
            return self._named
        return None

    @property
    def limits(self) -> Limits:
        found: dict[str, Any] = {}
        for part, names in zip(self.parts, self.names, strict=True):
            for name, (low, high) in part.limits.items():
                old = found.get(names.outer(name), (-np.inf, np.inf))
                if low is None:
                    low = -np.inf
                if high is None:
                    high = np.inf
                found[names.outer(name)] = max(old[0], low), min(old[1], high)
        return found

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        if not (named := self._named):
            return super().arrange(p0, fixed)
        if type(p0) is not dict and len(self._taking_data) == 1:
            part, names = self._taking_data[0]
            by_name = isinstance(fixed, dict)
            p0 = part.arrange(p0, names.view(fixed) if by_name else fixed)
            if type(p0) is dict:
                p0 = {names.outer(k): v for k, v in p0.items()}
        if type(p0) is not dict:
            raise TypeError("p0 must be a dict by name, which is how the parts share parameters.")
        p0 = super().arrange(p0, fixed)
        if missing := [name for name, required in named.items() if required and name not in p0]:
            raise ValueError(f"p0 has no starting value for {join(missing)}. Add it or use fixed=.")
        if self.parameters and (unknown := [name for name in p0 if name not in named]):
            raise ValueError(
                f"p0 names {join(map(repr, unknown))}, but the parameters are {join(named)}."
            )
        return {
            k: np.asarray(v) if isinstance(v, list) and np.isscalar(v[0]) else v
            for k, v in p0.items()
        }

    def typical_data(self, params: PyTree) -> PyTree:
        data = [part.typical_data(names.view(params)) for part, names in self._taking_data]
        return data[0] if len(data) == 1 else data

    def bind(self, space: Space, data: Any) -> Problem:
        count = len(self._taking_data)
        if count > 1 and not (isinstance(data, tuple | list) and len(data) == count):
            raise ValueError(
                f"data must be a list of {count} data sets, one for each term that takes data."
            )
        if count == 1 and isinstance(data, list) and len(data) == 1 and not np.isscalar(data[0]):
            try:
                return self._bound(space, [data])
            except (ValueError, TypeError):  # it is a list of one data set, and not the data set
                data = data[0]
        return self._bound(space, data if count > 1 else [data])

    def _bound(self, space: Space, datasets: Sequence[Any]) -> Problem:
        supply = iter(datasets)
        terms = []
        for part, names in zip(self.parts, self.names, strict=True):
            if len(datasets) > 1 and not part.auxiliary:
                names = _narrowed(names, part, space.layout)
            own = part.bind(names.within(space), None if part.auxiliary else next(supply))
            if estimates_scale(own) and len(self.parts) > 1:
                raise ValueError(
                    "A curve in a sum, or with a prior, needs sigma: an unknown scale leaves its "
                    "weight against the other terms undecided."
                )
            (term,) = own.terms
            terms.append(term if isinstance(term.names, AsVector) else replace(term, names=names))
        return Problem(tuple(terms), space)

    @property
    def _taking_data(self) -> list[tuple[Specification, Renaming]]:
        return [pair for pair in zip(self.parts, self.names, strict=True) if not pair[0].auxiliary]

    @property
    def _named(self) -> dict[str, bool]:
        """The parameters that any part is known to take, each with whether one must have it."""
        found: dict[str, bool] = {}
        for part, names in zip(self.parts, self.names, strict=True):
            own = part.parameters or dict.fromkeys(dict(names.pairs), len(self.parts) == 1)
            for name, required in own.items():
                found[names.outer(name)] = required or found.get(names.outer(name), False)
        return found


def _narrowed(names: Renaming, part: Specification, layout: Layout) -> Renaming:
    """Parts that are alike then have the same code, whatever else is in the sum."""
    if layout.keys is None or layout.constants:
        return names
    return replace(
        names, takes=tuple(k for k in part.parameters or () if names.outer(k) in layout.keys)
    )
