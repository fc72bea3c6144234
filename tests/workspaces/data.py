"""Workspaces that several tests share: published, small and written out, and random."""

import functools

import numpy as np

import gofjax as gj
from tests.reference import path


def sample(name, data, *modifiers):
    fields = ("name", "type", "data")
    listed = [dict(zip(fields, modifier, strict=True)) for modifier in modifiers]
    return {"name": name, "data": list(data), "modifiers": listed}


def workspace(channels, observed, parameters=()):
    return {
        "channels": [{"name": name, "samples": own} for name, own in channels.items()],
        "observations": [{"name": name, "data": list(own)} for name, own in observed.items()],
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


MU = ("mu", "normfactor", None)


def counting(signal, background, observed, *modifiers, parameters=()):
    samples = [sample("signal", signal, MU), sample("background", background, *modifiers)]
    return workspace({"SR": samples}, {"SR": observed}, parameters)


def search(observed=(58, 71)):
    theory = ("theory", "normsys", {"lo": 0.9, "hi": 1.1})
    return counting([5, 10], [50, 60], observed, theory, ("stat", "shapesys", [5, 12]))


def patch_set(sizes):
    """Signals for `background_only`, by their values. Every other one has a nuisance of its own."""

    def patch(i, values, size):
        more = [("own", "normsys", {"lo": 0.8, "hi": 1.3})] * (i % 2)
        signal = sample(f"signal {i}", [size, 2 * size], MU, *more)
        added = {"op": "add", "path": "/channels/0/samples/0", "value": signal}
        return {"metadata": {"name": f"p{i}", "values": list(values)}, "patch": [added]}

    labels = ["m1", "m2"][: len(next(iter(sizes)))]
    patches = [patch(i, *pair) for i, pair in enumerate(sizes.items())]
    return {"metadata": {"labels": labels}, "patches": patches, "version": "1.0.0"}


def background_only():
    document = search()
    del document["channels"][0]["samples"][0]
    return document


def files(name):
    whole = name in ("two_bin", "histfactory_example")
    return [
        path(f"workspaces/{name}{part}.json") for part in ([""] if whole else [".bkg", ".patch"])
    ]


@functools.cache
def published(name):
    return gj.histfactory(*files(name))


def random_workspace(seed):
    """Every modifier and setting, with bins that have no events or no uncertainty."""
    rng = np.random.default_rng(seed)

    def histosys(name, nominal):
        low, high = (nominal * rng.uniform(0.8, 1.2, len(nominal)) for _ in range(2))
        return name, "histosys", {"lo_data": low.tolist(), "hi_data": high.tolist()}

    def normsys(name):
        return name, "normsys", {"lo": rng.uniform(0.7, 1.05), "hi": rng.uniform(0.95, 1.4)}

    def errors(name, kind, nominal):
        return name, kind, (nominal * rng.uniform(0.05, 0.3, len(nominal))).tolist()

    channels, observed, lumi = {}, {}, ("lumi", "lumi", None)
    for name, bins in (("z", 3), ("a", 3), ("m", 2)):
        signal, top, fakes, other = rng.uniform(3, 30, (4, bins))
        fakes[0] = 0
        shared = "stat m" if name == "m" else "stat"
        channels[name] = [
            sample("signal", signal * (name != "a"), MU, lumi, normsys("scale")),
            sample(
                "top", top, lumi, histosys("scale", top), normsys("scale"), normsys("theory"),
                errors(shared, "staterror", top), ("norm", "normfactor", None),
            ),
            sample("fakes", fakes, errors(f"fakes {name}", "shapesys", fakes)),
            sample("other", other, histosys("shape", other), errors(shared, "staterror", other)),
        ]  # fmt: skip
        if bins == 3:
            channels[name].append(sample("free", other, ("bins", "shapefactor", None)))
        mean = top + fakes + other * (1 + (bins == 3))
        observed[name] = (rng.poisson(mean) + rng.uniform(0, 1, bins)).tolist()
    settings = [
        {
            "name": "lumi",
            "inits": [1.0],
            "bounds": [[0.8, 1.2]],
            "auxdata": [1.01],
            "sigmas": [0.03],
        },
        {"name": "theory", "inits": [0.4], "fixed": True},
        {"name": "norm", "inits": [1.2], "bounds": [[0.1, 4]]},
        {"name": "shape", "auxdata": [0.3]},
        {"name": "fakes m", "factors": [1.0, 30.0], "auxdata": [1.0, 27.0]},
    ]
    return workspace(channels, observed, settings)
