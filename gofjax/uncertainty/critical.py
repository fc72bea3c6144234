"""How far an interval or a region reaches."""

import numpy as np

from gofjax.core.inputs import require_level
from gofjax.core.records import Number, namespace
from gofjax.distributions.positive import Beta


def threshold(level: float, dimensions: int, df: Number | None) -> Number:
    """The Δχ² that bounds a region in so many dimensions; with `df`, in its F form."""
    from scipy import special

    require_level(level)
    if df is None:
        return float(special.chdtri(dimensions, 1 - level))
    df = namespace(df).where(df > 0, df, float("nan"))
    if namespace(df) is not np:
        share = Beta().quantile(level, {"a": dimensions / 2, "b": df / 2})
        return df * share / (1 - share)
    return dimensions * special.fdtri(dimensions, df, level)
