"""The parameters that a workspace's modifiers call for, with its measurement's settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from gofjax.workspaces.schema import Channel, Workspace, numbers, place, require_within

# Far above any published workspace, and still within the memory of a dense covariance.
MOST_PARAMETERS = 4000
# The start and the bounds of each kind, in the order in which a fit lists them.
_DEFAULTS = {
    "normfactor": (1.0, 0.0, 10.0),
    "shapefactor": (1.0, 0.0, 10.0),
    "lumi": (np.nan, np.nan, np.nan),
    "normsys": (0.0, -5.0, 5.0),
    "staterror": (1.0, 1e-10, 10.0),
    "shapesys": (1.0, 1e-10, 10.0),
}
_BY_BIN = ("shapefactor", "staterror", "shapesys")
# The setting that gives the width of a kind's constraint.
_WIDTHS = {"lumi": "sigmas", "staterror": "sigmas", "shapesys": "factors"}


@dataclasses.dataclass
class Parameter:
    """Each array has a value for each entry. `widths` are a constraint's sigmas or its scales."""

    kind: str
    start: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    fixed: np.ndarray
    auxdata: np.ndarray
    widths: np.ndarray
    # Where each channel's entries begin, for a parameter that has some for several.
    firsts: dict[str, int] = dataclasses.field(default_factory=dict)

    @staticmethod
    def usual(kind: str, size: int = 1) -> "Parameter":
        start, lower, upper = (np.full(size, value) for value in _DEFAULTS[kind])
        widths = np.full(size, np.nan if kind == "lumi" else 1.0)
        return Parameter(kind, start, lower, upper, np.zeros(size, bool), start, widths)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.kind in _BY_BIN:
            return self.start.shape
        return ()

    @property
    def law(self) -> str | None:
        """That of its auxiliary measurement, if it has one."""
        free = self.kind in ("normfactor", "shapefactor")
        if free:
            return None
        if self.kind == "shapesys":
            return "poisson"
        return "normal"


def parameters_of(workspace: Workspace) -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    first_use: dict[str, str] = {}
    # A staterror's entries run through its channels in pyhf's order.
    for channel in sorted(workspace.channels, key=lambda channel: channel.name):
        for sample in channel.samples:
            for name, given, data in sample.modifiers:
                kind = "normsys" if given == "histosys" else given
                size = len(sample.nominal) if kind in _BY_BIN else 1
                if name not in found:
                    require_within("parameters", len(found), MOST_PARAMETERS)
                    first_use[name] = f"the {given} in {place(channel.name, sample.name)}"
                    found[name] = Parameter.usual(kind, size * (kind != "staterror"))
                    if kind == "shapesys":
                        _count_effectively(found[name], sample.nominal, data)
                elif why := _clash(found[name], kind, size):
                    raise ValueError(
                        f"In {place(channel.name, sample.name, name)} has the name of "
                        f"{first_use[name]}, but {why}. Rename one."
                    )
                if kind == "staterror" and channel.name not in found[name].firsts:
                    found[name] = _with_channel(found[name], name, channel)
    if not found:
        raise ValueError("The workspace has no modifiers, so there is nothing to fit.")
    require_within("parameters", sum(p.start.size for p in found.values()), MOST_PARAMETERS)
    for name, parameter in found.items():
        where = f"measurement {workspace.measurement!r}, parameter {name!r} ({first_use[name]})"
        _configure(where, parameter, workspace.settings.get(name, {}))
    return found


def in_order(parameters: Mapping[str, Parameter], poi: str) -> dict[str, Parameter]:
    """The parameter of interest, the other free ones, and then the constrained ones."""
    kinds = list(_DEFAULTS)
    names = sorted(parameters, key=lambda k: (k != poi, kinds.index(parameters[k].kind), k))
    return {name: parameters[name] for name in names}


def _clash(known: Parameter, kind: str, size: int) -> str | None:
    if known.kind != kind:
        return "only a normsys and a histosys can be one parameter"
    if kind == "shapesys":
        return "a shapesys cannot be shared"
    if kind == "shapefactor" and size != known.start.size:
        return "its number of bins differs"
    return None


def _count_effectively(parameter: Parameter, nominal: np.ndarray, errors: np.ndarray) -> None:
    """A bin with no events or no uncertainty has its factor held at 1."""
    known = (nominal != 0) & (errors > 0)
    counts = np.divide(nominal, errors, out=np.ones_like(nominal), where=known) ** 2
    parameter.auxdata = counts
    parameter.widths = counts
    parameter.fixed = ~known


def _with_channel(parameter: Parameter, name: str, channel: Channel) -> Parameter:
    """A staterror, with entries for the relative errors of its samples' sum in one more channel."""
    uses = [
        (sample.nominal, modifier.data**2)
        for sample in channel.samples
        for modifier in sample.modifiers
        if (modifier.name, modifier.kind) == (name, "staterror")
    ]
    total, variance = np.sum(uses, 0)
    known = (total != 0) & (variance > 0)  # an interference may make it negative
    sigmas = np.divide(variance**0.5, np.abs(total), out=np.ones_like(total), where=known)
    longer = Parameter.usual("staterror", parameter.start.size + len(total))
    longer.widths = np.append(parameter.widths, sigmas)
    longer.fixed = np.append(parameter.fixed, ~known)
    longer.firsts = parameter.firsts | {channel.name: parameter.start.size}
    return longer


def _configure(where: str, parameter: Parameter, settings: Mapping[str, Any]) -> None:
    size = parameter.start.size
    width = _WIDTHS.get(parameter.kind)
    fields = {"inits": "start"} | ({"auxdata": "auxdata"} if parameter.law else {})
    fields |= {width: "widths"} if width else {}
    for setting, value in settings.items():
        if setting in fields:
            setattr(parameter, fields[setting], numbers(where, setting, value, size))
        elif setting == "bounds":
            if not isinstance(value, list | tuple) or len(value) != size:
                raise ValueError(f"In {where}, bounds must be a list of {size} [low, high].")
            pairs = [numbers(where, "each pair of bounds", pair, 2) for pair in value]
            parameter.lower, parameter.upper = np.transpose(pairs)
        elif setting == "fixed":
            if not isinstance(value, bool):
                raise ValueError(f"In {where}, fixed must be true or false.")
            parameter.fixed = parameter.fixed | value
        elif setting != "name":
            raise ValueError(f"In {where}, {setting} does not apply to that type of modifier.")
    if np.isnan([parameter.start, parameter.lower, parameter.auxdata, parameter.widths]).any():
        raise ValueError(f"In {where} needs inits, bounds, auxdata and sigmas.")
    if (parameter.lower > parameter.upper).any():
        raise ValueError(f"In {where}, a lower bound is above the upper.")
    if (parameter.widths <= 0).any():
        raise ValueError(f"In {where}, {width} must be positive.")
    if parameter.law == "poisson" and (parameter.auxdata < 0).any():
        raise ValueError(f"In {where}, auxdata are counts, so cannot be negative.")
    parameter.fixed = parameter.fixed | (parameter.lower == parameter.upper)
    if ((parameter.start < parameter.lower) | (parameter.start > parameter.upper)).any():
        if "inits" in settings:
            raise ValueError(f"In {where}, inits is outside the bounds.")
        parameter.start = parameter.start.clip(parameter.lower, parameter.upper)
