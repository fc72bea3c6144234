"""A workspace's JSON as checked values. Every refusal says where the fault is."""

import dataclasses
import pickle
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gofjax.inputs.arrays import join

KINDS = ("histosys", "normsys", "shapesys", "staterror", "lumi", "normfactor", "shapefactor")
# Limits far above any published workspace, so that a wrong file is refused quickly.
MOST_BINS = 20_000
MOST_SAMPLES = 500
MOST_MODIFIERS = 2_000_000
_NUMBERS: Any = (float, int, np.floating, np.integer)
_SETTINGS = ("inits", "bounds", "auxdata", "factors", "sigmas", "fixed")
# A larger number would overflow in a sum.
_LARGEST = 1e300


class Modifier(NamedTuple):
    """`data` is the low and the high variation, or an uncertainty for each bin, or empty."""

    name: str
    kind: str
    data: np.ndarray


class Sample(NamedTuple):
    name: str
    nominal: np.ndarray
    modifiers: list[Modifier]


class Channel(NamedTuple):
    name: str
    samples: list[Sample]
    observed: np.ndarray


@dataclasses.dataclass(frozen=True)
class Workspace:
    """Its channels, and one measurement's name, parameter of interest and settings by parameter."""

    channels: list[Channel]
    measurement: str
    poi: str
    settings: dict[str, Mapping[str, Any]]


def place(channel: str, sample: str | None = None, modifier: str | None = None) -> str:
    named = {"channel": channel, "sample": sample, "modifier": modifier}
    return ", ".join(f"{what} {name!r}" for what, name in named.items() if name is not None)


def checked(
    document: Any, measurement: str | None, known: dict[bytes, Sample] | None = None
) -> Workspace:
    """`known` keeps the samples that were read, for other patches of the workspace to share."""
    if isinstance(document, list) or (isinstance(document, Mapping) and "patches" in document):
        raise ValueError("This is a patch, and not a workspace. The workspace comes first.")
    parts = ("channels", "observations", "measurements")
    _require_fields("the workspace", document, parts, ("version",))
    if document.get("version", "1.0.0") != "1.0.0":
        raise ValueError(f"The workspace has version {document['version']!r}, and not 1.0.0.")
    listed = _by_name("the workspace", "channel", document["channels"], ("samples",))
    observed = _by_name("the workspace", "observation", document["observations"], ("data",))
    channels = []
    bins = 0
    modifiers = 0
    for name, channel in listed.items():
        where = place(name)
        if name not in observed:
            raise ValueError(f"There is no observation for {where}; only for {join(observed)}.")
        counts = numbers(where, "the observed data", observed[name]["data"])
        if (counts < 0).any():
            raise ValueError(f"In {where}, an observed count is negative.")
        given = _by_name(where, "sample", channel["samples"], ("data", "modifiers"))
        require_within(f"samples in {where}", len(given), MOST_SAMPLES)
        require_within("bins", bins := bins + len(counts), MOST_BINS)
        samples = []
        for sample in given.values():
            modifiers += len(
                _as_list(place(name, sample["name"]), "modifier", sample["modifiers"], 0)
            )
            require_within("modifiers", modifiers, MOST_MODIFIERS)
            if known is None:
                samples.append(_sample(name, sample, len(counts)))
                continue
            if (key := pickle.dumps((sample, len(counts)))) not in known:
                known[key] = _sample(name, sample, len(counts))
            samples.append(known[key])
        channels.append(Channel(name, samples, counts))
    return Workspace(channels, *_measurement(document["measurements"], measurement))


def require_within(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"The workspace has over {limit:,} {what}, which is the limit.")


def numbers(where: str, what: str, given: Any, count: int | None = None) -> np.ndarray:
    """A list of finite numbers, one for each of `count` bins or entries if that is known."""
    items = given.tolist() if isinstance(given, np.ndarray) else given
    if not (isinstance(items, list | tuple) and items and all(map(_is_number, items))):
        raise ValueError(f"In {where}, {what} must be a list of finite numbers.")
    if count not in (None, len(items)):
        raise ValueError(f"In {where}, {what} has length {len(items)}, and must have {count}.")
    return np.array(items, float)


def _is_number(item: Any) -> bool:
    return type(item) is not bool and isinstance(item, _NUMBERS) and abs(item) < _LARGEST


def _sample(channel: str, given: Mapping[str, Any], bins: int) -> Sample:
    name = given["name"]
    where = place(channel, given["name"])
    nominal = numbers(where, "data, like the channel's observed data,", given["data"], bins)
    found: dict[tuple[str, str], Modifier] = {}
    for entry in given["modifiers"]:
        modifier = _modifier(place(channel, name, _name(where, "modifier", entry)), entry, bins)
        first = found.setdefault((modifier.name, modifier.kind), modifier)
        if first is not modifier and not np.array_equal(first.data, modifier.data):
            raise ValueError(
                f"In {place(channel, name, first.name)} is given twice, with other data."
            )
    return Sample(name, nominal, list(found.values()))


def _modifier(where: str, given: Mapping[str, Any], bins: int) -> Modifier:
    _require_fields(where, given, ("name", "type"), ("data",))
    name = given["name"]
    kind = given["type"]
    data: Any = given.get("data")
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"In {where}, the type is {kind!r:.40}, and must be {join(KINDS, 'or')}.")
    if kind == "histosys":
        _require_fields(f"the data of {where}", data, sides := ("lo_data", "hi_data"))
        values = np.array([numbers(where, side, data[side], bins) for side in sides])
    elif kind == "normsys":
        _require_fields(f"the data of {where}", data, ("lo", "hi"))
        if not all(_is_number(data[side]) and data[side] > 0 for side in ("lo", "hi")):
            raise ValueError(f"In {where}, lo and hi are factors, so must be positive numbers.")
        values = np.array([data["lo"], data["hi"]], float)
    elif kind in ("shapesys", "staterror"):
        values = numbers(where, "data", data, bins)
    elif data is not None:
        raise ValueError(f"In {where}, data must be null, since a {kind} has none.")
    else:
        values = np.zeros(0)
    return Modifier(name, kind, values)


def _measurement(listed: Any, name: str | None) -> tuple[str, str, dict[str, Mapping[str, Any]]]:
    """The first, as in pyhf, unless one is named."""
    found = _by_name("the workspace", "measurement", listed, ("config",))
    if name is None:
        name = next(iter(found))
    if name not in found:
        raise ValueError(f"The measurements are {join(found)}; got {name!r}.")
    where = f"measurement {name!r}"
    config = found[name]["config"]
    _require_fields(f"the config of {where}", config, ("poi",), ("parameters",))
    if not isinstance(config["poi"], str):
        raise ValueError(f"In {where}, poi must be a parameter's name.")
    settings = _by_name(where, "parameter", config.get("parameters", []), (), _SETTINGS, least=0)
    return name, config["poi"], settings


def _by_name(
    where: str,
    what: str,
    listed: Any,
    required: Iterable[str],
    optional: Iterable[str] = (),
    least: int = 1,
) -> dict[str, Mapping[str, Any]]:
    found: dict[str, Mapping[str, Any]] = {}
    for entry in _as_list(where, what, listed, least):
        if (name := _name(where, what, entry)) in found:
            raise ValueError(f"In {where}, two {what}s are called {name!r}.")
        own = f"{where}, {what} {name!r}".removeprefix("the workspace, ")
        _require_fields(own, entry, ("name", *required), optional)
        found[name] = entry
    return found


def _as_list(where: str, what: str, listed: Any, least: int) -> list[Any]:
    if not isinstance(listed, list | tuple) or len(listed) < least:
        wanted = "a list of at least one" if least else "a list"
        raise ValueError(f"In {where}, the {what}s must be {wanted}.")
    return list(listed)


def _name(where: str, what: str, entry: Any) -> str:
    if not (isinstance(entry, Mapping) and isinstance(entry.get("name"), str) and entry["name"]):
        raise ValueError(f"In {where}, each {what} must be an object with a name.")
    return entry["name"]


def _require_fields(
    where: str, given: Any, required: Iterable[str], optional: Iterable[str] = ()
) -> None:
    """An unknown field is refused too, since it may be a misspelt setting."""
    if not isinstance(given, Mapping):
        raise ValueError(f"Expected an object with {join(required)} for {where}.")
    if missing := [field for field in required if field not in given]:
        raise ValueError(f"There is no {join(map(repr, missing), 'or')} in {where}.")
    if unknown := [field for field in given if field not in required and field not in optional]:
        known = join([*required, *optional])
        raise ValueError(f"In {where}, {join(map(repr, unknown))} is not one of {known}.")
