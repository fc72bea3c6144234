"""The likelihood interface."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from gofjax.core.inputs import (
    NOT_FREQUENCIES,
    as_key,
    describe_rows,
    require_whole,
    typed_key,
)
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, replace
from gofjax.likelihoods import expansion
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.expansion import Expansion, Unpack
from gofjax.likelihoods.weights import Weights, weigh
from gofjax.numerics import samplers

NO_LAW_OF_WEIGHTS = (
    "This needs a likelihood or new data drawn from one, and weighted events have neither, since "
    "the law of their weights is unknown. Use standard errors, Wald intervals and tests, gj.gof, "
    'or gj.bootstrap with kind="cases".'
)


SUMMED = (
    "log_prob returns a single term, so the observations cannot be told apart. Return one term for "
    "each observation, without summing them."
)


class Restated(NamedTuple):
    """A likelihood and its space in other coordinates, with the maps there and back."""

    likelihood: "Likelihood"
    space: Space
    there: Callable[[Array], Array]
    back: Callable[[Array], Array]


class Predictor(NamedTuple):
    """`mean(params, inputs)` is a pytree, and `sigma` a new measurement's error, if it is known."""

    mean: Callable[[PyTree, PyTree], Array]
    inputs: PyTree
    sigma: Array | None


class Likelihood(abc.ABC):
    """How data arise. An immutable pytree: decorate a subclass with `gj.record`.

    Only `log_prob` is required. Every other method is a capability with a general default,
    which a likelihood overrides when it knows better.
    """

    @abc.abstractmethod
    def log_prob(self, params: PyTree, data: PyTree) -> Array:
        """The log-probability of each independent unit of the data, with all constants."""

    def sample(self, key: Array, params: PyTree) -> PyTree:
        """A new data set."""
        if self.weighted_events:
            raise ValueError(NO_LAW_OF_WEIGHTS)
        raise ValueError(
            "This needs new data drawn from the model, but the likelihood cannot draw them. "
            "Pass sample=lambda key, params: ... to gj.mle."
        )

    def __add__(self, other: "Likelihood") -> "Likelihood":
        from gofjax.likelihoods.joint import Joint  # which is itself a Likelihood

        return Joint.of(self, other) if isinstance(other, Likelihood) else NotImplemented

    def __radd__(self, other: int) -> "Likelihood":
        return self if other == 0 else NotImplemented  # so that `sum` works

    def renamed(self, **names: str) -> "Likelihood":
        """The likelihood with other names for its parameters, as in `renamed(loc="mass")`."""
        from gofjax.likelihoods.joint import Joint, Part

        own = self.parameters
        if own is None or not set(names) <= set(own) or len(set(names.values())) < len(names):
            raise ValueError(f"Cannot rename {names}: the named parameters are {list(own or ())}.")
        return Joint((Part(self, tuple(names.items())),))

    # Setting up a fit. These run in Python, once for each call.

    @property
    def parameters(self) -> dict[str, bool] | None:
        """The names that it takes, each with whether it must have it; None for any pytree."""
        return None

    @property
    def auxiliary(self) -> bool:
        """Whether it carries its own data, as a constraint does."""
        return False

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        """The starting parameters, in the shape that `log_prob` takes."""
        if isinstance(p0, dict) and isinstance(fixed, dict):
            absent = {
                k: v for k, v in fixed.items() if k not in p0 and "[" not in k and "." not in k
            }
            return p0 | absent
        return p0

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        """The bounds that the model itself sets on its parameters."""
        return {}

    @property
    def edge_parameters(self) -> tuple[str, ...]:
        """The parameters that set where the support ends."""
        return ()

    def typical_data(self, params: PyTree) -> PyTree:
        """What an experiment expects to see, for planning before there are data."""
        return self.sample(typed_key(as_key(0)), params)

    def prepare(self, space: Space, data: PyTree) -> tuple["Likelihood", PyTree, Weights]:
        """Check and convert the data, and take a snapshot of any user's function."""

        from gofjax.likelihoods.subclassed import Subclassed  # which is itself a Likelihood

        return Subclassed.of(self, space, data)

    def require_whole(self, data: PyTree, weights: Weights) -> None:
        """Refuse fractions where the user's data stand for numbers of observations."""
        if weights.frequencies is not None:
            require_whole("weights", weights.frequencies, NOT_FREQUENCIES)

    def fault(self, params: PyTree, data: PyTree) -> str | None:
        """What is not finite at `params`, in the user's terms."""
        bad = ~jnp.isfinite(self.log_prob(params, data))
        return f"the log-probability is not finite in {describe_rows(bad)}" if bad.any() else None

    # Fitting.

    @property
    def factored(self) -> bool:
        """Whether a stable `expand` comes with a root of the curvature."""
        return False

    @property
    def quadratic(self) -> bool:
        """Whether the cost is exactly quadratic, so that one undamped step solves it."""
        return False

    def units(self, data: PyTree) -> int:
        """The number of terms in `log_prob`."""
        return len(jax.tree.leaves(data)[0])

    def rows(self, data: PyTree, weights: Weights) -> Array:
        """The number of observations."""
        return self.units(data) if (count := weights.count) is None else count.sum(-1)

    def capacity(self, data: PyTree) -> float:
        """The most parameters that these data could determine."""
        return self.units(data)

    def cost(self, params: PyTree, data: PyTree) -> Array:
        """Minus `log_prob`, give or take what does not depend on the parameters."""
        return -self.log_prob(params, data)

    def log_likelihood(self, params: PyTree, data: PyTree, weights: Weights) -> Array:
        return jnp.sum(weigh(self.log_prob(params, data), weights.factor))

    def total(self, params: PyTree, data: PyTree, weights: Weights) -> Array:
        return jnp.sum(weigh(self.cost(params, data), weights.factor)) + self.offset(params)

    def offset(self, params: PyTree) -> Array:
        """The part of the cost that belongs to no unit."""
        return 0.0

    def for_block(self) -> "Likelihood | None":
        """The likelihood of any `expansion.BLOCK` of the rows, if each row stands by itself."""
        return None

    def expand(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights, stable: bool
    ) -> Expansion:
        """The quadratic model that the solver steps by."""
        rows = self.units(data)
        if rows < expansion.MANY_ROWS or (block := self.for_block()) is None:
            return expansion.exact(lambda t: self.total(unpack(t), data, weights), theta)
        rest = expansion.exact(lambda t: jnp.asarray(self.offset(unpack(t)), t.dtype), theta)
        return rest + expansion.in_blocks(
            lambda t, d: block.cost(unpack(t), d), theta, data, weights.factor, rows
        )

    def guess(self, space: Space, data: PyTree, weights: Weights) -> Array:
        """Starting values, for a user who gave none."""
        raise ValueError("This likelihood has no automatic starting values. Give p0.")

    def closed_form(self, space: Space, data: PyTree, weights: Weights) -> Array | None:
        """The maximum within `space`, if a formula gives it."""
        return None

    def confine(self, space: Space, data: PyTree, weights: Weights) -> Space:
        """The space with the bounds that these data set, as on the edge of a support."""
        return space

    def restate(self, space: Space) -> "Restated | None":
        """The same model in coordinates where it is easier to maximise, if there are any."""
        return None

    def minibatch(
        self, params: PyTree, data: PyTree, weights: Weights, picks: Array, like: Any = None
    ) -> tuple["Likelihood", PyTree, Weights]:
        """An unbiased stand-in from the rows at `picks`, which are fractions of the way through.

        `like` is an earlier result, whose traced function is reused. The default is everything.
        """
        return self, data, weights

    def magnitude(self, data: PyTree) -> Array:
        """The squared size of the data in standard errors, which sets the rounding error."""
        return float(self.units(data))

    # Errors.

    @property
    def convention(self) -> str:
        """Where standard errors come from, for the printout."""
        return "observed information"

    def information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> Array | None:
        """The matrix that errors come from, if that is not the curvature of `expand`."""
        return None

    def irregular(self, space: Space, theta: Array) -> Array | None:
        """Which parameters, in the confined `space`, are where no standard error applies."""
        return None

    def expected_information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> Array | None:
        """The Fisher information, if it can be had without simulation."""
        return None

    def expected_product(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights, vector: Array
    ) -> Array | None:
        """The Fisher information times a vector, if it can be had without forming the matrix."""
        return None

    def residuals(self, params: PyTree, data: PyTree) -> Array:
        """Observed less predicted, in units of sigma."""
        raise ValueError("This needs residuals, which only curves and linear fits have.")

    def with_residuals(self, params: PyTree, residuals: Array) -> PyTree:
        """The data that would have these `residuals`."""
        raise NotImplementedError

    def scores(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> tuple[Array, Array | None]:
        """Minus the gradient of each observation's cost, as rows, and how many have each."""
        slopes = expansion.jacobian(lambda t: self.cost(unpack(t), data), theta)[1]
        return -weigh(slopes, weights.events).T, weights.count

    @property
    def weighted_events(self) -> bool:
        """Whether it has them. The cost is then no log-likelihood, and only its minimum counts."""
        return False

    def auxiliary_information(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> Array:
        """The information in constraints and priors, which have no rows to show their scatter."""
        return jnp.zeros((len(theta), len(theta)), theta.dtype)

    def score_variance(
        self, unpack: Unpack, theta: Array, data: PyTree, weights: Weights
    ) -> Array | None:
        """The variance of the cost's gradient, if that is not the information."""
        if weights.events is None:
            return None
        return expansion.outer_sum(*self.scores(unpack, theta, data, weights))

    @property
    def estimates_scale(self) -> bool:
        """Whether the cost is half a sum of squares whose variance the fit must estimate."""
        return False

    def known_errors(self) -> PyTree:
        """The errors that came with the data. Fits are comparable only if they share them."""
        return None

    def with_variance(self, variance: Array) -> Self:
        """The likelihood with that estimate in `log_prob` and `sample`. `cost` ignores it."""
        return self

    # Describing a fit.

    @property
    def title(self) -> str:
        return "Maximum likelihood fit"

    def composition(self, data: PyTree, weights: Weights) -> str | None:
        """What the printout should say of how the rows were read."""
        return None

    def sample_size(self, data: PyTree, weights: Weights) -> Array:
        """The number of observations, as BIC counts them."""
        return self.rows(data, weights)

    def cells(self, params: PyTree, data: PyTree, weights: Weights) -> Cells | None:
        """Observed against expected, if the model says what to expect."""
        return None

    def predictor(self, params: PyTree, x: Any) -> "Predictor":
        """The model's prediction at `x`, or at the fitted points for None."""
        raise ValueError("Only a single curve or linear fit predicts at x. Use gj.propagate.")

    def remarks(self, params: PyTree) -> list[str]:
        """What the printout should say of these estimates."""
        return []

    def r_squared(self, params: PyTree, data: PyTree, weights: Weights) -> Array:
        return jnp.nan

    # Other estimators, and tests of fit.

    def raw(self, data: PyTree, weights: Weights, count: int) -> PyTree:
        """The data as a user's estimator takes them; `count` is the sum of the weights."""
        return data

    def moments(self, params: PyTree, data: PyTree, weights: Weights) -> tuple[Array, ...]:
        """The model's mean and next three central moments; then the values seen, and weights."""
        raise ValueError('method="moments" is for fit_distribution and fit_histogram.')

    @property
    def default_test(self) -> str:
        return "pearson"

    @property
    def fitted_to_cells(self) -> bool:
        """Whether a fit uses nothing but the contents of `cells`, as the χ² table assumes."""
        return True

    def binned(self, bins: Any, params: PyTree, data: PyTree, weights: Weights) -> Self:
        """The likelihood with `cells`, cut by `bins` if it has none of its own."""
        if bins is not None:
            raise ValueError("bins is for fits to raw values; these data already are in cells.")
        return self

    def ordered_tails(self, params: PyTree, data: PyTree) -> tuple[Array, Array]:
        """The log CDF and log survival function at the sorted values."""
        raise ValueError(
            'The "ks", "cvm" and "ad" tests need raw values from one continuous distribution. '
            'Use "pearson" or "deviance".'
        )

    def recorded_like(self, params: PyTree, data: PyTree) -> tuple["Likelihood", str | None]:
        """The likelihood whose samples are tied as these data are, and how, if they have ties."""
        return self, None

    # Replicating.

    @property
    def can_simulate(self) -> bool:
        return type(self).sample is not Likelihood.sample

    @property
    def whole_numbers(self) -> bool:
        """Whether the data are one array of independent whole numbers, none negative."""
        return False

    def effective_count(self, params: PyTree, data: PyTree, weights: Weights) -> Array:
        """Without cells: the Poisson count whose large-sample laws are about as accurate."""
        return jnp.inf

    def asimov(
        self, params: PyTree, data: PyTree, weights: Weights
    ) -> tuple["Likelihood", PyTree, Weights]:
        """Data whose cost, at any parameters, is that expected under `params`."""
        raise ValueError('This likelihood has no expected data. Use method="simulate".')

    def for_simulation(
        self, params: PyTree, data: PyTree, weights: Weights, raw: bool
    ) -> tuple["Likelihood", PyTree, Weights]:
        """The same data in the form that `redraw` makes; with `raw`, one row an observation."""
        return self, data, weights

    @property
    def exchangeable(self) -> bool:
        """Whether resampling the units is the natural bootstrap."""
        return True

    @property
    def separable(self) -> bool:
        """Whether its units are independent rows, so that any of them may be left out."""
        return True

    @property
    def summed(self) -> bool:
        """Whether many observations are hidden in one term."""
        return False

    def cases(self, data: PyTree) -> int:
        """The number of rows that clusters, strata and the jackknife refer to."""
        return self.units(data)

    def select_cases(self, labels: Array) -> Array:
        """From a value for each of the user's rows, those of the rows that were used."""
        return labels

    def case_weights(self, data: PyTree, weights: Weights) -> Array | None:
        """How many observations each case holds, or None for one each."""
        return weights.count

    def reweighted(self, data: PyTree, weights: Weights, change: Weights) -> Weights:
        """The weights times `change`, which has a value for each case."""
        return weights * change

    def redraw(self, key: Array, params: PyTree, weights: Weights) -> tuple[PyTree, Weights]:
        """One parametric replicate."""
        return self.sample(key, params), weights

    def resample(
        self, key: Array, params: PyTree, data: PyTree, weights: Weights
    ) -> tuple[PyTree, Weights]:
        """One replicate of the cases bootstrap. Rows are weighted, and never gathered."""
        dtype = float_dtype(params)
        if (count := weights.count) is None:
            return data, replace(
                weights, resampled=samplers.resample_counts(key, self.units(data), dtype)
            )
        drawn = samplers.multinomial(key, jnp.round(jnp.sum(count)), count).astype(dtype)
        return data, Weights(frequencies=drawn, events=weights.events)


def float_dtype(params: PyTree) -> Any:
    """The precision of a computation, which its parameters decide."""
    return jnp.result_type(*(leaf for leaf in jax.tree.leaves(params) if hasattr(leaf, "dtype")))


def picked(picks: Array, size: int, weights: Weights, dtype: Any) -> tuple[Array, Weights]:
    """The rows of a minibatch, and the weights that make it stand for all `size` of them."""
    rows = (picks * size).astype(int)
    share = jnp.full(len(picks), size / len(picks), dtype)
    return rows, jax.tree.map(lambda w: jnp.asarray(w)[rows], weights) * Weights(resampled=share)
