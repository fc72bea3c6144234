"""A new back end needs only the interface, and a place in the order."""

import collections

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from gofjax.engine import choice
from gofjax.engine.backends.interface import Backend, Batch, Cost, Declined, Executable, Schedule
from gofjax.engine.backends.job import run_lane
from gofjax.engine.base import program_cache


class Eager(Backend):
    """Plain JAX, with no kernel, for quick passes and for nothing else."""

    def __init__(self):
        self.ran = []

    def cost(self, extent, batched):
        return Cost(0.0, 0.0)

    def executable(self, staged):
        return Refusing()

    def batch(self, workload):
        return EagerBatch(workload, self.ran)


class Refusing(Executable):
    def __call__(self, leaves):
        raise Declined


class EagerBatch(Batch):
    def __init__(self, workload, ran):
        self.workload = workload
        self.ran = ran

    def schedule(self, checkpointed):
        return Schedule(threads=1, spans=1, grain=1, longest=10_000)

    def run(self, indices, careful, share, abandoned):
        if careful:
            raise Declined
        self.ran += indices
        job, words = jax.tree.map(jnp.asarray, (self.workload.job, self.workload.words))
        lanes = jax.vmap(lambda index: run_lane(job, words, index, False))
        return jax.device_get(jax.jit(lanes)(np.array(indices, np.int32)))


def test_work_goes_to_the_first_back_end_that_does_not_decline(monkeypatch):
    def simulated():
        return gj.chisquare([3, 1, 0, 2], [1.5] * 4, n_resamples=50, key=0).null_distribution

    monkeypatch.delenv("GOFJAX_ENGINE", raising=False)
    usual = simulated()
    eager = Eager()
    monkeypatch.setitem(choice._IN_ORDER, "auto", (eager, *choice.backends()))
    monkeypatch.setattr(program_cache, "_programs", collections.OrderedDict())
    np.testing.assert_allclose(simulated(), usual)
    assert eager.ran == list(range(50))
