"""A bad workspace is refused with the place of its fault."""

import functools
import os
import tempfile
from pathlib import Path

import gofjax as gj
from tests.refusals import each_is_refused
from tests.workspaces.data import (
    MU,
    background_only,
    counting,
    patch_set,
    sample,
    search,
    workspace,
)

PLACE = "channel 'SR', sample 'background', modifier 'x'"


def modified(*modifiers, **options):
    return lambda: gj.histfactory(counting([1, 2], [5, 6], [5, 7], *modifiers, **options))


def patched(op, path, **fields):
    return lambda: gj.histfactory(search(), [{"op": op, "path": path, **fields}])


def replaced(path, value):
    return patched("replace", path, value=value)


def from_file(content, size=None):
    def call():
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "workspace.json")).write_text(content)
            os.truncate(file, size or len(content))
            gj.histfactory(file)

    return call


def of_set(**options):
    patches = patch_set({(1,): 3, (2,): 4})
    patches["metadata"]["digests"] = options.pop("digests", {})
    return lambda: gj.histfactory(background_only(), patches, **options)


def many(count):
    own = [sample("all", [1] * count, MU, ("x", "shapefactor", None))]
    return lambda: gj.histfactory(workspace({"SR": own}, {"SR": [1] * count}))


DOUBLING = [{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 60
NESTED = functools.reduce(lambda inner, _: [inner], range(5000), [])
SHAPE = ("x", "shapesys", [1, 1])
TWICE = [sample("signal", [1, 2], MU, SHAPE), sample("background", [5, 6], SHAPE)]

test_refusals = each_is_refused(
    {
        f"{PLACE}, hi_data has length 1": modified(
            ("x", "histosys", {"lo_data": [4, 5], "hi_data": [6]})
        ),
        f"no 'hi' in the data of {PLACE}": modified(("x", "normsys", {"lo": 0.9})),
        f"{PLACE}, lo and hi are factors": modified(("x", "normsys", {"lo": 0, "hi": 2})),
        f"{PLACE}, the type is 'overallsys'": modified(("x", "overallsys", None)),
        f"{PLACE}, data must be null": modified(("x", "normfactor", [1])),
        f"{PLACE}, data must be a list of finite": modified(("x", "staterror", [1, float("nan")])),
        f"{PLACE} is given twice": modified(SHAPE, ("x", "shapesys", [2, 1])),
        "only a normsys and a histosys": modified(SHAPE, ("x", "normfactor", None)),
        "a shapesys cannot be shared": replaced("/channels/0/samples", TWICE),
        "needs inits, bounds, auxdata and sigmas": modified(("lumi", "lumi", None)),
        "'fixd' is not one of": modified(parameters=[{"name": "mu", "fixd": True}]),
        "sigmas does not apply": modified(parameters=[{"name": "mu", "sigmas": [1]}]),
        "inits is outside the bounds": modified(parameters=[{"name": "mu", "inits": [11]}]),
        "sample 'signal', data, like": replaced("/channels/0/samples/0/data", [1, 2, 3]),
        "two samples are called 'background'": replaced("/channels/0/samples/0/name", "background"),
        "no observation for channel 'SR'": replaced("/observations/0/name", "CR"),
        "an observed count is negative": replaced("/observations/0/data/0", -1),
        "bin 1 of channel 'SR' expects -50": replaced("/channels/0/samples/0/data/1", -110),
        "version '2.0'": replaced("/version", "2.0"),
        "Operation 0 of the patch (remove at /channels/3)": patched("remove", "/channels/3"),
        "A patch may copy 16 MB": lambda: gj.histfactory(search(), DOUBLING),
        "nested hundreds of levels": patched("add", "/more", value=NESTED),
        "workspace.json is nested": from_file("[" * 100_000),
        "is not JSON": from_file("<Combination>"),
        "over the limit of 512 MB": from_file("{}", 2**30),
        "is an address": lambda: gj.histfactory("https://example.invalid/workspace.json"),
        "The workspace comes first": lambda: gj.histfactory(patch_set({(1,): 3})),
        "json.loads first": lambda: gj.histfactory('{"channels": []}'),
        "fixed gives the values": lambda: gj.histfactory(search(), fixed={"theory": True}),
        "The measurements are main": lambda: gj.histfactory(search(), measurement="other"),
        "Choose one with signal=": of_set(),
        "None is 'p2'": of_set(signal="p2"),
        "made for another workspace": of_set(signal="p0", digests={"md5": "0" * 32}),
        "over 4,000 parameters": many(5000),
        "over 20,000 bins": many(30_000),
    }
)
