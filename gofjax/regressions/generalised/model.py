"""A regression, bound to its responses: how it draws data, tabulates them and reports."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Params
from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import describe_rows
from gofjax.likelihoods.samples import censored
from gofjax.likelihoods.samples.unbinned import written_out
from gofjax.model.capabilities.cdf import Cdf, Staircase, of_exact_values
from gofjax.model.capabilities.display import Display, Panel, View
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.large_sample import Pieces, Piecewise
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.scale import NO_LIKELIHOOD, FittedScatter, Scale
from gofjax.model.capabilities.shortcuts import Shortcuts
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Bound, Model, Point
from gofjax.model.observations import Observations, weigh
from gofjax.numerics.elementary import sort
from gofjax.regressions.families.outcomes import (
    BinomialOutcome,
    CensoredOutcome,
    ExponentialOutcome,
)
from gofjax.regressions.generalised import display, starts
from gofjax.regressions.generalised.edges import on_an_edge
from gofjax.regressions.generalised.linked import Linked
from gofjax.regressions.generalised.separation import is_separated, separation

# Residuals within this many roundings of the predictor are no scatter.
_ROUNDINGS = 16
_SPELLED = {"quasi": "quasi-", "zero_": "zero-", "_": " ", "poisson": "Poisson", "gauss": "Gauss"}
_NO_CELLS = 'This regression has no cells for "pearson" or "deviance". Use the default test.'
_FITTED = "The scatter was fitted, so a sum of squares tests nothing. Use the default test."
_NO_CURVE = "This regression is not one curve through exact responses. Use gj.plot_diagnostics."
_NO_CDF = 'The "ks", "cvm" and "ad" tests of a regression need exact, continuous responses.'
_POWERED = (
    "Weights that are not whole numbers multiply this family's log-likelihood, which leaves no "
    "distribution to draw from or to test. Use the cases bootstrap, or gj.robust."
)
_WITHIN_INTERVALS = (
    "These responses lie between limits that the data say too little of to draw new ones. Use the "
    "cases bootstrap and the tables of the tests."
)


@record
class RegressionModel(
    Linked,
    Drawing,
    Expectation,
    Tabulation,
    Cdf,
    Piecewise,
    Scale,
    FittedScatter,
    Shortcuts,
    Reporting,
    Display,
):
    quasi: bool = static(default=False)
    # Whether any censoring is of a kind that can be drawn again.
    one_sided: bool = static(default=True)

    starts_from_sample = True

    @property
    def estimates_scale(self) -> bool:  # type: ignore[override]
        return self.quasi

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        outcome = self.outcome
        classical = isinstance(self.outcome, ExponentialOutcome)
        exposed = self.designs[0].offset is not None and outcome.family.has_trials
        drawn = self.axis and not (exposed or "offset" in dict(self.described.given))
        reasons: dict[type[Model], Any] = {
            Display: (not drawn or isinstance(outcome, CensoredOutcome)) and _NO_CURVE,
            Drawing: self.why_no_distribution or (not self.one_sided and _WITHIN_INTERVALS),
            Expectation: not (classical and len(outcome.fitted) == 1) and Expectation.absent,
            Tabulation: not classical and _NO_CELLS,
            Cdf: ((self.discrete or isinstance(outcome, CensoredOutcome)) and _NO_CDF)
            or self.why_no_distribution,
            FittedScatter: not (classical and self.scatter_parameters and not self.discrete)
            and _NO_CELLS,
        }
        return {capability: why for capability, why in reasons.items() if why}

    @property
    def why_no_distribution(self) -> str | None:
        """Why the responses have no distribution, if they have none."""
        if self.quasi:
            return NO_LIKELIHOOD
        return None if self.powers is None else _POWERED

    @property
    def discrete(self) -> bool:
        return self.outcome.family.discrete

    @property
    def exchangeable(self) -> bool:
        """Groups of trials are a design, so they are drawn afresh."""
        return self.trials is None or Drawing in self.lacks

    @property
    def scatter_parameters(self) -> tuple[str, ...]:
        return tuple(self.outcome.fitted[len(self.designs) :])

    def guess(self, at: Point) -> Array:
        return starts.start(at)

    def log_prob(self, params: Params, values: PyTree) -> Array:
        if self.quasi:
            return -self.costs(params, values)
        return super().log_prob(params, values)

    def sample(self, key: Array, params: Params) -> Array:
        return self.outcome.draw(key, self.inputs(params))

    def redraw(self, key: Array, at: Point) -> Observations:
        if not isinstance(self.outcome, CensoredOutcome):
            return replace(at.observed, values=self.outcome.draw(key, self.inputs_at(at)))
        first, second = jax.random.split(key)
        x = self.outcome.draw(first, self.inputs_at(at))
        limits = censored.limits_by_row(second, at.values, self.discrete)
        return replace(at.observed, values=censored.cut(self.outcome.family, x, *limits))

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        count = at.observed.count
        if count is None or (
            at.observed.frequencies is None and not isinstance(self.outcome, CensoredOutcome)
        ):
            return self, at.observed
        require_direct("Simulating a regression with frequencies", at.observed)
        return self.of_rows(at.observed, written_out(np.arange(self.size), count))

    def of_rows(self, observed: Observations, rows: Array) -> tuple[Self, Observations]:
        """Those rows, each as one observation."""
        return self.take(rows), Observations(jax.tree.map(lambda y: y[rows], observed.values))

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        rows = (picks * self.size).astype(int)
        values = jax.tree.map(lambda y: xp.take(y, rows), at.values)
        return self.take(rows), at.observed.share(values, rows, self.size, at.space.dtype)

    def asimov(self, at: Point) -> Bound:
        return self, replace(at.observed, values=self.outcome.moments(self.inputs_at(at))[0])

    def expected_information(self, at: Point) -> Array:
        return self.summed_information(at)

    def squares(self, at: Point) -> Array:
        return jnp.sum(weigh(self.pulls(self.inputs_at(at), at.values) ** 2, at.observed.factor))

    def collapses(self, at: Point) -> Array | bool:
        others = [place for own in self.entries(at)[1:] for place in own]
        exact = not (self.discrete or isinstance(self.outcome, CensoredOutcome))
        if not (exact and np.isin(others, at.space.free).any()):
            return False
        inputs = self.inputs_at(at)
        eta = inputs[self.outcome.main]
        seen = self.outcome.seen(inputs, at.values)
        gaps = weigh(jnp.abs(self.outcome.link.forward(seen) - eta), at.observed.mask)
        # A link other than the identity turns a response's relative error into an absolute one.
        size = jnp.abs(eta).max() + (self.outcome.links[0][1] != "identity" or self.outcome.of_logs)
        return gaps.max() <= _ROUNDINGS * epsilon(eta) * size

    def cells(self, at: Point) -> Cells:
        """As in R, they leave out the dispersion of a continuous family."""
        inputs = self.inputs_at(at)
        y = at.values
        mean, variance, *_ = self.outcome.moments(inputs)
        dispersion = self.outcome.dispersion(inputs)
        sparsity = jnp.where((variance > 0) & self.discrete, 1 / variance, 0)
        residuals = self.pulls(inputs, y) * dispersion**0.5
        deviances = self.deviances(inputs, y) * dispersion
        cells = Cells(y, mean, residuals, deviances, jnp.ones_like(y), sparsity)
        return cells.counted(at.observed.count)

    @property
    def idle_statistics(self) -> dict[str, str]:
        found = {
            "merged": "A regression's rows have no order to be merged in. Use the default test."
        }
        if not self.discrete and len(self.outcome.fitted) > 1:
            return found | dict.fromkeys(("pearson", "deviance"), _FITTED)
        if isinstance(self.outcome, BinomialOutcome) and self.outcome.single:
            found["deviance"] = (
                "The deviance of single trials says nothing of the fit. Use the default test."
            )
        return found

    def table_objection(self, at: Point) -> str | None:
        if isinstance(self.outcome, BinomialOutcome) and self.outcome.single:
            return "each row is a single trial"
        if not self.discrete or len(self.outcome.fitted) > 1:
            return "the table does not hold for this family"
        return None

    def staircase(self, at: Point) -> Staircase:
        lower, upper = self.outcome.tails_about(self.inputs_at(at), at.values)[1]
        return of_exact_values((sort(lower), -sort(-upper)))

    def pieces(self, at: Point) -> Pieces:
        """A row of counts is worth its variance, and any other its chance of being seen."""
        roots = self.information_roots(at)
        inputs = self.inputs_at(at)
        count = weigh(jnp.ones(self.size, roots.dtype), at.observed.count)
        sparsity = jnp.zeros_like(count) + (not self.discrete or len(self.outcome.fitted) > 1)
        if self.discrete:
            sparsity += 1 / jnp.maximum(self.outcome.moments(inputs)[1], jnp.finfo(count.dtype).eps)
        if isinstance(self.outcome, CensoredOutcome):
            sparsity *= count.sum() / jnp.maximum(
                count @ (at.values[1] - at.values[0] < jnp.inf), 1
            )
        slopes = jnp.where(count[:, None, None] > 0, roots * jnp.sqrt(count)[:, None, None], 0)
        sparsity = jnp.repeat(sparsity / jnp.where(count > 0, count, 1), roots.shape[1])
        counted = jnp.full(sparsity.shape, self.discrete and len(self.outcome.fitted) == 1)
        return Pieces(slopes.reshape(-1, roots.shape[2]), sparsity, counted)

    def panels(self, at: Point, view: View) -> list[Panel]:
        df = max(at.rows - at.space.size, 1)
        return display.panels(
            at, view, np.sqrt(evaluated(lambda: self.squares(at)) / df) if self.quasi else 1
        )

    @property
    def title(self) -> str:
        name = self.described.family
        formula = self.designs[0].terms.formula
        if name == "logistic":
            name += "-distribution"
        for old, new in _SPELLED.items():
            name = name.replace(old, new)
        return f"{name[0].upper()}{name[1:]} regression of {formula}"

    @property
    def convention(self) -> str:
        if self.kinked or not isinstance(self.outcome, ExponentialOutcome):
            return f"{'empirical' if self.kinked else 'observed'} information"
        return "expected information" + (
            ", with Pearson's dispersion, so t applies" if self.quasi else ""
        )

    @property
    def coefficients(self) -> tuple[str, ...]:
        return tuple(name for design in self.designs for name in design.names)

    @property
    def counts_by_weights(self) -> bool:
        return "weights" in dict(self.described.given) and self.weights is None

    def capacity(self, at: Point) -> float:
        return self.size + len(self.scatter_parameters) * (at.observed.frequencies is not None)

    def composition(self, observed: Observations) -> str | None:
        if isinstance(self.outcome, CensoredOutcome):
            return censored.composition(observed)
        if not isinstance(self.outcome, BinomialOutcome):
            return None
        count = 1 if observed.count is None else observed.count
        trials = np.ones(self.size) if self.trials is None else self.trials
        event = "successes" if self.described.event is None else repr(self.described.event)
        hits = np.sum(count * observed.values)
        trials = np.sum(count * trials)
        return f"{hits:,.0f} of {trials:,.0f} trials are {event}"

    def facts(self) -> dict[str, str]:
        given = [
            f"{k} {column or 'as given'}"
            for k, column in self.described.given
            if k in ("offset", "exposure")
        ]
        links = [f"{link}({name})" for name, link in self.outcome.links]
        found = {"link": ", ".join([*links, *given])}
        if "weights" not in dict(self.described.given):
            return found
        if self.weights is None:
            return found | {"weights": "frequencies, each counting its row so many times"}
        if self.weights.precisions or self.quasi:
            return found | {"weights": "prior weights, each dividing its row's variance"}
        return found | {"weights": "factors of the log-likelihood; for a survey's, use gj.robust"}

    def pressed(self, at: Point) -> Array:
        """Which rows are on the edge of what the link allows."""
        if not self.has_stiff_penalty:
            return np.zeros(self.size, bool)
        return evaluated(lambda: on_an_edge(self.outcome, self.inputs_at(at)))

    def remarks(self, at: Point) -> list[str]:
        if not (pressed := self.pressed(at)).any():
            return []
        return [
            f"The fit is at the edge of what its link allows in {self._rows_named(at, pressed)}. "
            "Estimates are not normally distributed there, so prefer gj.conf_int and gj.anova to "
            "the standard errors."
        ]

    def _rows_named(self, at: Point, flags: Array) -> str:
        if at.observed.cases is not None:
            flags = np.isin(np.arange(at.observed.given), at.observed.cases[flags])
        return describe_rows(flags)

    def fault(self, at: Point) -> str | None:
        bad: Array = ~np.isfinite(evaluated(lambda: self.costs(at.params, at.values)))
        if not bad.any():
            return None
        rows = self._rows_named(at, bad)
        return f"the {self.described.family} family and its link do not allow {rows}"

    def is_endless(self, at: Point) -> Array | None:
        if self.discrete or isinstance(self.outcome, CensoredOutcome):
            return is_separated(at)
        return None

    def runaway(self, at: Point) -> str | None:
        return separation(at)
