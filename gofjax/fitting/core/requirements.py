"""What an analysis may demand of the fit that it is given."""

from gofjax.engine.base.shell import holds
from gofjax.fitting.core.printout import runaway
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import is_separated
from gofjax.model.capabilities.cases import require_cases
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS
from gofjax.results.status import Status


def require_single(fit: Fit, name: str = "fit", data: bool = True) -> None:
    """Refuse anything but one fit, which has its `data` if they are needed."""
    if not isinstance(fit, Fit):
        raise TypeError(f"{name} must be a Fit, as from gj.curve_fit; got {type(fit).__name__}.")
    if fit.batch_shape:
        raise ValueError(
            f"{name} is a batch of fits. Pass one, as in fits[0], or call this inside jax.vmap."
        )
    if data:
        fit.require_data()


def require_usable(fit: Fit, name: str = "fit", data: bool = True, finite: bool = True) -> None:
    """Refuse one that did not converge, too.

    Without `finite` an estimate may run to infinity, where the likelihood still has its supremum.
    """
    require_single(fit, name, data)
    if holds(~fit.success & (finite | (fit.status != Status.NO_FINITE_OPTIMUM.value))):
        generic = f"{name} did not converge, so there is nothing to analyse: {fit.message}."
        raise ValueError(runaway(fit) or generic)


def require_errors(fit: Fit) -> None:
    """Refuse one that has no standard errors. Separated data leave those of the other terms."""
    require_single(fit)
    require_usable(fit, finite=not is_separated(fit))


def require_likelihood(fit: Fit, finite: bool = True) -> None:
    """Refuse a fit whose errors do not come from the shape of its likelihood."""
    require_maximum(fit, finite=finite)
    require_unweighted(fit)
    if not fit.estimator.model_based:
        raise ValueError(
            "This takes the likelihood at its word, so it would ignore the fit's sandwich errors. "
            "Use Wald intervals and tests or the bootstrap, or pass the fit from before gj.robust."
        )


def require_observations(fit: Fit) -> None:
    """Refuse a fit that cannot tell its observations apart."""
    require_single(fit)
    require_cases(fit.problem)


def require_unweighted(fit: Fit) -> None:
    require_single(fit)
    if fit.problem.weighted:
        raise ValueError(NO_LAW_OF_WEIGHTS)


def require_maximum(fit: Fit, name: str = "fit", finite: bool = True) -> None:
    """Refuse a fit that is not at the maximum of its likelihood."""
    require_usable(fit, name, finite=finite)
    if not fit.estimator.maximises:
        raise ValueError(
            f"This needs the maximum of the likelihood, but {name} is by {fit.estimator.name}. "
            'Fit with method="mle".'
        )
