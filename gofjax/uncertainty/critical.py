"""How far an interval or a region reaches."""

from statistics import NormalDist

import numpy as np

from gofjax.core.inputs import require_level
from gofjax.core.records import Number, namespace
from gofjax.distributions.positive import Beta


def threshold(level: float, dimensions: int, df: Number | None) -> Number:
    """The Δχ² that bounds a region in so many dimensions; with `df`, in its F form."""
    require_level(level)
    if df is None and dimensions == 1:  # scipy is slow to import
        return NormalDist().inv_cdf((1 - level) / 2) ** 2
    from scipy import special

    if df is None:
        return float(special.chdtri(dimensions, 1 - level))
    df = namespace(df).where(df > 0, df, float("nan"))
    if namespace(df) is not np:
        share = Beta().quantile(level, {"a": dimensions / 2, "b": df / 2})
        return df * share / (1 - share)
    return dimensions * special.fdtri(dimensions, df, level)
