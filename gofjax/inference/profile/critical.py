"""How far an interval or a region reaches."""

from statistics import NormalDist

from gofjax.distributions.families.positive import Beta
from gofjax.engine.base.arrays import ByOperands, xp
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
    return dimensions * ByOperands(special.fdtri, _f_quantile)(dimensions, df, level)


def _f_quantile(df: int, error_df: Number, level: float) -> Number:
    share = Beta().quantile(level, {"a": df / 2, "b": error_df / 2})
    return error_df / df * share / (1 - share)
