"""How far an interval or a region reaches."""

from statistics import NormalDist

from gofjax.distributions.families.positive import Beta
from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Number
from gofjax.inputs.arrays import require_level


def threshold(level: float, dimensions: int, df: Number | None) -> Number:
    """The Δχ² that bounds a region in so many dimensions; with `df`, in its F form."""
    require_level(level)
    if df is None and dimensions == 1:  # scipy is slow to import
        return NormalDist().inv_cdf((1 - level) / 2) ** 2
    from scipy import special

    if df is None:
        return float(special.chdtri(dimensions, 1 - level))
    df = xp.where(df > 0, df, float("nan"))
    if is_traced(df):
        share = Beta().quantile(level, {"a": dimensions / 2, "b": df / 2})
        return df * share / (1 - share)
    return dimensions * special.fdtri(dimensions, df, level)
