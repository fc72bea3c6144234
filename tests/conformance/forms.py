"""The ways to say the same thing. Each gives a subject, and the one that it must agree with."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from tests.conformance.cases import NORMAL, Case


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """`build(y)` gives what `Case.build` does. `name` is the tested parameter, in `unit`."""

    case: Case
    build: Callable
    y: np.ndarray
    truth: dict
    options: dict = dataclasses.field(default_factory=dict)
    unit: float = 1.0

    @property
    def name(self):
        return next(iter(self.truth))

    def fit(self, y=None, **more):
        made, options = self.build(self.y if y is None else y), self.options | more
        if callable(made):
            return made(**options)
        return gj.fit(*made, self.truth, **options)

    def pick(self, tree):
        """The tested parameter's entry, in the case's own unit."""
        return (tree[self.name] if isinstance(tree, dict) else tree[0]) / self.unit


def alone(case, x=None, y=None, **weights):
    x, y = (case.x, case.y) if x is None else (x, y)
    return Subject(case, lambda y: case.build(x, y, 1.0, **weights), y, case.truth)


def changed(case, change, **fields):
    subject = alone(case)
    return dataclasses.replace(subject, build=lambda y: change(*subject.build(y)), **fields)


def halves(case):
    half = len(case.x) // 2

    def build(y):
        parts = [case.build(case.x[s], y[s], 1.0) for s in (slice(half), slice(half, None))]
        return parts[0][0] + parts[1][0], [data for _, data in parts]

    return Subject(case, build, case.y, case.truth)


def beside(case):
    """Summed with a sample that shares no parameter."""
    other = gj.sample("normal", 48).renamed(loc="other", scale="spread")
    truth = case.truth | {"other": 5.0, "spread": 1.0}
    return changed(case, lambda own, data: (own + other, [data, NORMAL]), truth=truth)


def renamed(case):
    (name, value), *rest = case.truth.items()
    truth = {"new": value} | dict(rest)
    return changed(case, lambda own, data: (own.renamed(**{name: "new"}), data), truth=truth)


def zero_prior(case):
    return changed(case, lambda own, data: (own + gj.prior(lambda params: 0.0), data))


def idle_bound(case):
    name, value = next(iter(case.truth.items()))
    return dataclasses.replace(
        alone(case), options={"bounds": {name: tuple(sorted((-value, 50 * value)))}}
    )


def shuffled(case):
    order = np.random.default_rng(0).permutation(len(case.x))
    return alone(case, case.x[order], case.y[order])


def other_units(case, unit=1e4):
    units = {k: 1 / unit if k == "rate" else unit for k in case.scaled.split()}
    truth = {k: v * units.get(k, 1) for k, v in case.truth.items()}
    own = units.get(next(iter(truth)), 1.0)
    return Subject(case, lambda y: case.build(case.x, y, unit), case.y, truth, unit=own)


def masked(case):
    places = [3, 3, 30, 30]
    x, y = np.insert(case.x, places, 1.0), np.insert(case.y, places, -999.0)
    return alone(case, x, np.ma.masked_equal(y, -999))


def table(case):
    times = np.resize([1, 3, 0, 4], len(case.x) // 2)
    return alone(case, case.x[: len(times)], case.y[: len(times)], weights=times)


def written_out(case):
    times = np.resize([1, 3, 0, 4], len(case.x) // 2)
    return alone(case, *(np.repeat(column[: len(times)], times) for column in (case.x, case.y)))


def under_jit(analyse, subject):
    return jax.jit(lambda y: analyse(subject, subject.fit(y)))(subject.y)


def under_vmap(analyse, subject):
    lanes = jax.vmap(lambda y: analyse(subject, subject.fit(y)))(jnp.stack([subject.y] * 2))
    return jax.tree.map(lambda values: values[1], lanes)


@dataclasses.dataclass(frozen=True)
class Form:
    """It applies to a case that has all of `needs` and none of `unless`.

    An analysis that needs any of `loses` may be refused. Figures in `changes` need not agree.
    """

    subject: Callable = alone
    needs: str = ""
    unless: str = ""
    loses: str = ""
    changes: str = ""
    reference: Callable = alone
    transform: Callable | None = None


TESTS_OF_FIT = "fit_statistic fit_pvalue"
# Discrete and censored samples are not pooled, but each has its own distance.
SUMMED = "summed_distance summed_distance_pvalue"
POOLED = f"distance distance_pvalue {SUMMED} cases_error bca_low low jackknife_error"
WHOLE_FIT = f"{TESTS_OF_FIT} {POOLED} n df chi2 loglik"
FORMS = {
    "alone": Form(),
    "halves": Form(
        halves, "rows", "single whole", "sole one_regression", f"{TESTS_OF_FIT} {SUMMED}"
    ),
    "beside": Form(beside, "", "single whole", "sole one_regression cdf residuals", WHOLE_FIT),
    "renamed": Form(renamed, "", "whole"),
    "zero prior": Form(zero_prior, "", "single whole"),
    "idle bound": Form(idle_bound),
    "shuffled": Form(shuffled, "order"),
    "other units": Form(other_units, changes="loglik chi2"),
    "masked": Form(masked, "rows", loses="no_data batch"),
    "frequencies": Form(table, "frequencies", loses="no_data batch", reference=written_out),
    "jit": Form(transform=under_jit, loses="host", changes="simulated"),
    "vmap": Form(transform=under_vmap, loses="host", changes="simulated"),
}
