"""From checked workspaces to problems."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.compilation import compiled
from gofjax.inputs.layout import Layout
from gofjax.likelihoods.constraints import counted, measured
from gofjax.model.capabilities.composition import Outline
from gofjax.model.noise import Noise
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space, check_start, make_space, narrow
from gofjax.model.problem import AsVector, Problem, Term
from gofjax.workspaces.interpolation import factor_table
from gofjax.workspaces.model import WorkspaceModel
from gofjax.workspaces.parameters import Parameter, in_order, parameters_of
from gofjax.workspaces.schema import Workspace, require_within

# Bins, times the most samples in a channel, times the parameters that a histosys has.
MOST_SHIFTS = 50_000_000
_FACTORS = ("lumi", "normfactor", "shapefactor", "shapesys", "staterror")


@dataclasses.dataclass(frozen=True)
class _Room:
    """The sizes of the tables."""

    samples: int
    shifters: tuple[str, ...]
    scalers: int
    factors: int

    @staticmethod
    def of(workspaces: Sequence[Workspace]) -> "_Room":
        samples = 0
        shifters = set()
        scalers = 0
        factors = 1
        for workspace in workspaces:
            uses = 0
            for channel in workspace.channels:
                samples = max(samples, len(channel.samples))
                for _, nominal, modifiers in channel.samples:
                    shifters |= {m.name for m in modifiers if m.kind == "histosys"}
                    uses += len(nominal) * sum(m.kind == "normsys" for m in modifiers)
                    factors = max(factors, sum(m.kind in _FACTORS for m in modifiers))
            scalers = max(scalers, uses)
        return _Room(samples, tuple(sorted(shifters)), scalers, factors)


def posed(
    workspaces: Sequence[Workspace], bounds: PyTree = None, fixed: PyTree = None
) -> Iterator[Problem]:
    """A problem for each. Those of one patch set are made alike, so that they share programs.

    A parameter that only some of them fit is pinned by its bounds in the others.
    """
    own = list(map(parameters_of, workspaces))
    room = _Room.of(workspaces)
    every = {name: parameter for some in own for name, parameter in some.items()}
    idle = {k: dataclasses.replace(p, fixed=np.ones_like(p.fixed)) for k, p in every.items()}
    padded = [in_order(idle | some, w.poi) for some, w in zip(own, workspaces, strict=True)]
    masks = [np.concatenate([p.fixed for p in some.values()]) for some in padded]
    alike = len({mask.size for mask in masks}) == 1
    for workspace, parameters, mask in zip(workspaces, padded, masks, strict=True):
        held = np.all(masks, 0) if alike else mask
        space, constant = _space(parameters, mask, held, bounds, fixed)
        constraints = _constraints(parameters, ~constant)
        dropped = Problem(_constraints(parameters, constant), space)
        level = _log_likelihood(dropped) if dropped.terms else np.zeros((), space.dtype)
        model = _model(workspace, parameters, space.layout, room, level)
        counts = np.concatenate([channel.observed for channel in workspace.channels])
        main = Term(model, Observations(counts.astype(space.dtype)), AsVector())
        yield Problem((main, *constraints), space)


@compiled
def _log_likelihood(problem: Problem) -> Array:
    return problem.log_likelihood(problem.space.start)


def _joined(parameters: Mapping[str, Parameter], field: str) -> np.ndarray:
    return np.concatenate([getattr(p, field) for p in parameters.values()]).astype(widest_float())


def _space(
    parameters: Mapping[str, Parameter], mask: Any, held: Any, bounds: PyTree, fixed: PyTree
) -> tuple[Space, np.ndarray]:
    """The user's `bounds` replace the measurement's. Also the entries that the workspace holds."""
    space = make_space({name: p.start.reshape(p.shape) for name, p in parameters.items()})
    start, lower, upper = (_joined(parameters, field) for field in ("start", "lower", "upper"))
    if bounds is not None:
        given = narrow(space, bounds)
        chosen = space.named("bounds", bounds)
        lower = np.where(chosen, given.lower, lower)
        upper = np.where(chosen, given.upper, upper)
        start = start.clip(lower, upper)
    if not isinstance(fixed or {}, Mapping) or any(type(v) is bool for v in (fixed or {}).values()):
        raise TypeError('fixed gives the values to hold, as in {"mu": 0}, and None frees one.')
    positions, values = space.entries("fixed", fixed)
    released = [name for name, value in dict(fixed or {}).items() if value is None]
    kept = np.ones(len(start), bool)
    kept[[*positions, *(space.positions("fixed", released) if released else ())]] = False
    pinned = mask & ~held & kept
    lower = np.where(pinned, start, lower)
    upper = np.where(pinned, start, upper)
    space = replace(space, values=start, lower=lower, upper=upper, bounded=True, narrowed=True)
    space = space.holding(np.flatnonzero(held & kept))
    if len(positions):
        space = space.holding(positions, values)
    check_start(space)
    return space, held & kept


def _constraints(parameters: Mapping[str, Parameter], chosen: np.ndarray) -> tuple[Term, ...]:
    laws = np.repeat(
        [str(p.law) for p in parameters.values()], [p.start.size for p in parameters.values()]
    )
    values = _joined(parameters, "auxdata")
    widths = _joined(parameters, "widths")
    terms = []
    if len(places := np.flatnonzero(chosen & (laws == "normal"))):
        terms.append(measured(places, values[places], Noise.independent(widths[places])))
    if len(places := np.flatnonzero(chosen & (laws == "poisson"))):
        terms.append(counted(places, values[places], widths[places]))
    return tuple(terms)


def _model(
    workspace: Workspace,
    parameters: Mapping[str, Parameter],
    layout: Layout,
    room: _Room,
    constant: Array,
) -> WorkspaceModel:
    offsets = {leaf.name: leaf.offset for leaf in layout.leaves}
    column = {name: i for i, name in enumerate(room.shifters)}
    shape = (sum(len(channel.observed) for channel in workspace.channels), room.samples)
    size = shape[0] * shape[1] * max(len(column), room.factors)
    require_within("bins × samples × histosys parameters", size, MOST_SHIFTS)
    nominal = np.zeros(shape)
    shifts = np.zeros((*shape, 2, len(column)))
    factors = np.full((room.factors, *shape), layout.size)
    scalers, scaled = np.zeros((2, room.scalers), np.int32)
    variations = np.ones((room.scalers, 2))
    first = 0
    used = 0
    for channel in workspace.channels:
        count = len(channel.observed)
        bins = slice(first, first + count)
        steps = np.arange(count)
        for s, sample in enumerate(channel.samples):
            nominal[bins, s] = sample.nominal
            layer = 0
            for name, kind, data in sample.modifiers:
                if kind == "histosys":
                    shifts[bins, s, :, column[name]] = (data - sample.nominal).T
                elif kind == "normsys":
                    uses = slice(used, used + count)
                    used = used + count
                    scalers[uses] = offsets[name]
                    variations[uses] = data
                    scaled[uses] = (first + steps) * room.samples + s
                else:
                    own = parameters[name]
                    entries = own.firsts.get(channel.name, 0) + steps if own.shape else 0
                    factors[layer, bins, s] = offsets[name] + entries
                    layer = layer + 1
        first += count
    down = shifts[:, :, 0]
    up = shifts[:, :, 1]
    dtype = widest_float()
    return WorkspaceModel(
        nominal.astype(dtype),
        np.array([offsets[name] for name in column], np.int32),
        np.concatenate([up - down, up + down], -1, dtype=dtype) / 2,
        scalers,
        scaled,
        factor_table(variations.T).astype(dtype),
        factors.astype(np.int32),
        constant,
        tuple(
            Outline(name, len(observed), tuple(sample.name for sample in samples))
            for name, samples, observed in workspace.channels
        ),
        workspace.poi if workspace.poi in parameters else None,
        workspace.measurement,
    )
