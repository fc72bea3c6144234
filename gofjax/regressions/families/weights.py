"""What `weights=` does to a regression, which is what it does in R.

A row of weight w has 1 / w of the variance. Where that leaves a distribution of the same family,
the weight divides its dispersion. Otherwise it multiplies the row's log-likelihood, and a whole
number then gives what so many copies of the row would.
"""

import numpy as np

from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.records import Array, record, static
from gofjax.regressions.families.traits import traits_of

# The name of the input that holds the weights which divide a dispersion.
PRECISION = "prior weight"


@record
class Weights:
    values: Array
    # Whether they divide the family's own dispersion, or else multiply the log-likelihood.
    precisions: bool = static()


def has_dispersion(family: Family) -> bool:
    return traits_of(family).dispersion is not None


def with_precision(family: Family, params: Params) -> Params:
    """Each row's own parameters, from those of a row of weight 1 and any `PRECISION`."""
    dispersion = traits_of(family).dispersion
    if PRECISION not in params or dispersion is None:
        return params
    name, power = dispersion
    return unweighted(params) | {name: params[name] * params[PRECISION] ** power}


def unweighted(inputs: Params) -> Params:
    return {name: value for name, value in inputs.items() if name != PRECISION}


def interpreted(
    columns: dict[str, np.ndarray], family: Family, y: np.ndarray | None, quasi: bool, exact: bool
) -> tuple[dict[str, np.ndarray], Weights | None]:
    """The other columns, to which whole weights may pass as trials or frequencies, and the rest.

    `exact` says that no response can be censored. As in R's `survreg`, a censored one counts.
    """
    others = {name: column for name, column in columns.items() if name != "weights"}
    if (values := columns.get("weights")) is None:
        return others, None
    precisions = exact and has_dispersion(family)
    if precisions or quasi or (values % 1).any():
        return others, Weights(values, precisions)
    if family.has_trials and "trials" not in others and y is not None and (y % 1 > 0).any():
        return others | {"trials": values}, None
    return others | {"frequencies": values * others.get("frequencies", 1)}, None
