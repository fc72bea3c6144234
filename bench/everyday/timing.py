"""One call and its printing, as the first of its kind in a new process."""

import math
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

# A process starts with these imported, as a user's script would have them by then.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["gofjax", "jax", "pandas", "bench.everyday.timing"])


def prepared(name):
    """The function and the argument for "call", or for "model analysis"."""
    from bench.everyday.analyses import ANALYSES
    from bench.everyday.calls import CALLS
    from bench.everyday.models import MODELS

    rng = np.random.default_rng(0)
    if name in CALLS:
        return CALLS[name](rng)
    model, analysis = name.split()
    if analysis == "fit":
        return MODELS[model], rng
    return ANALYSES[analysis], MODELS[model](rng)


def _measure(function, argument, pipe):
    warnings.simplefilter("ignore")
    pipe.send("ready")
    began = time.perf_counter()
    try:
        str(function(argument))
    except (ValueError, TypeError):
        pipe.send(math.nan)
    else:
        pipe.send(time.perf_counter() - began)


def _prepare_and_measure(name, pipe):
    warnings.simplefilter("ignore")
    _measure(*prepared(name), pipe)


def _within(limit, processes, target, *arguments):
    ours, theirs = processes.Pipe()
    process = processes.Process(target=target, args=(*arguments, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(limit) else math.inf
    finally:
        process.kill()


def seconds_for(name, limit):
    """It is NaN if the call is refused, and infinite if it takes over `limit` seconds."""
    return _within(limit, _PROCESSES, _prepare_and_measure, name)


def _from_one_fit(model, analyses, limit):
    from jax._src.xla_bridge import backends_are_initialized

    from bench.everyday.analyses import ANALYSES

    warnings.simplefilter("ignore")
    fit = prepared(f"{model} gof")[1]
    if backends_are_initialized():  # whose threads a copy would lack
        return {}
    copies = multiprocessing.get_context("fork")
    own = (name for name in analyses if name != "fit")
    return {name: _within(limit, copies, _measure, ANALYSES[name], fit) for name in own}


def seconds_for_each(model, analyses, limit):
    """Where it can, each has a copy of one process that has just made the fit."""
    with ProcessPoolExecutor(1, _PROCESSES) as pool:
        found = pool.submit(_from_one_fit, model, analyses, limit).result()
    return {k: found[k] if k in found else seconds_for(f"{model} {k}", limit) for k in analyses}
