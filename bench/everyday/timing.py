"""One call and its printing, as the first of its kind in a new process."""

import math
import multiprocessing
import time
import warnings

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


def _measure(name, pipe):
    warnings.simplefilter("ignore")
    function, argument = prepared(name)
    pipe.send("ready")
    began = time.perf_counter()
    try:
        str(function(argument))
    except (ValueError, TypeError):
        pipe.send(math.nan)
    else:
        pipe.send(time.perf_counter() - began)


def seconds_for(name, limit):
    """It is NaN if the call is refused, and infinite if it takes over `limit` seconds."""
    ours, theirs = _PROCESSES.Pipe()
    process = _PROCESSES.Process(target=_measure, args=(name, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(limit) else math.inf
    finally:
        process.kill()
