"""Log tail probabilities of the reference distributions, finite however far out."""

import math

import numpy as np

from gofjax.engine.base.arrays import is_traced, to_host
from gofjax.engine.base.records import Array, Number
from gofjax.numerics.special import beta_tails, gamma_tails

# So few statistics, each below the second, are summed in closed form, which spares importing scipy.
_FEW = 100
_MODERATE = 1000
# Below these, scipy's tails are about to underflow: most of them, and Kolmogorov's.
_UNDERFLOW = 1e-300
_KOLMOGOROV_UNDERFLOW = 1e-250
# Below these distances, the lower tail is under 1e-17.
_LEAST_DISTANCES = {"cvm": 0.003, "ad": 0.025}


def chi2_log_sf(statistic: Number, df: Number) -> Array:
    """log P(χ² on `df` degrees of freedom ≥ statistic)."""
    if is_traced(statistic, df):
        return gamma_tails(df / 2, statistic / 2)[1]
    few = np.size(statistic) <= _FEW and not np.any(np.asarray(statistic) > _MODERATE)
    if few and np.ndim(df) == 0 and df in range(1, 41):
        return _chi2_log_sf_by_sum(np.maximum(np.asarray(statistic, float), 0) / 2, int(df))
    from scipy import special

    a = np.asarray(df, float) / 2
    x = np.asarray(statistic, float) / 2
    with np.errstate(all="ignore"):
        tail = special.gammaincc(a, x)
        fraction = x + 1 - a + 0 * x
        depth = np.ones_like(fraction)
        for k in range(40, 0, -1):  # Legendre's continued fraction, quick this far out
            depth = x + 2 * k - 1 - a - k * (k - a) / depth
        far = a * np.log(x) - x - special.gammaln(a) - np.log(depth)
        return np.where((tail > _UNDERFLOW) | np.isinf(x), np.log(tail), far)[()]


def _chi2_log_sf_by_sum(half: np.ndarray, df: int) -> Array:
    """A printed p-value is then spared the import of scipy."""
    terms = sum(half**power / math.gamma(power + 1) for power in np.arange(df % 2 / 2, df / 2))
    odd = np.reshape([df % 2 * math.erfc(own**0.5) for own in half.flat], half.shape)
    return np.log(np.minimum(np.exp(-half) * terms + odd, 1))


def f_log_sf(statistic: Number, df: Number, error_df: Number) -> Array:
    """log P(F on `df` and `error_df` degrees of freedom ≥ statistic)."""
    if not is_traced(statistic, df, error_df):
        from scipy import special

        tail = special.fdtrc(df, error_df, statistic)
        if not np.any((tail < _UNDERFLOW) & np.isfinite(statistic)):
            with np.errstate(divide="ignore"):
                return np.log(tail)
    ratio = statistic * df / error_df
    return to_host(beta_tails(error_df / 2, df / 2, 1 / (1 + ratio), ratio / (1 + ratio))[0])


def kolmogorov_log_sf(statistic: float, n: int) -> float:
    """log P(D ≥ statistic) for the two-sided Kolmogorov-Smirnov distance of n values."""
    from scipy import special, stats

    tail = stats.kstwo.sf(statistic, n)
    if tail > _KOLMOGOROV_UNDERFLOW or statistic >= 1:
        if tail > 0:
            return float(np.log(tail))
        return -np.inf
    # This far out the two sides exclude each other; each is Birnbaum and Tingey's sum.
    j = np.arange(np.ceil(n * (1 - statistic)))
    share = statistic + j / n
    choose = -np.log(n + 1) - special.betaln(j + 1, n - j + 1)
    terms = choose + (n - j) * np.log1p(-np.minimum(share, 1 - 1e-16)) + (j - 1) * np.log(share)
    return float(np.log(2 * statistic) + special.logsumexp(terms))


def quadratic_edf_log_sf(statistic: float, kind: str) -> float:
    """The limiting log tail of "cvm" or "ad": Smirnov's formula for a weighted sum of χ²."""
    if np.isinf(statistic):
        return -np.inf
    if statistic < _LEAST_DISTANCES[kind]:
        return 0.0
    j = np.arange(1, 121).reshape(-1, 2, 1)
    poles = (np.pi * j) ** 2 if kind == "cvm" else j * (j + 1.0)
    nodes = int(np.clip(40 * np.sqrt(statistic), 100, 20_000))
    u = poles[:, 0] + np.diff(poles, axis=1)[:, 0] * np.sin(_angles(nodes) / 2) ** 2
    if kind == "cvm":
        determinant = np.sin(np.sqrt(u)) / np.sqrt(u)
    else:
        determinant = np.cos(np.pi * np.sqrt(1 + 4 * u) / 2) / (np.pi * u)
    smooth = np.sqrt((u - poles[:, 0]) * (poles[:, 1] - u) / np.abs(determinant)) / u
    terms = np.mean(np.exp(-statistic * (u - u[0, 0]) / 2) * smooth, axis=1)
    return min(0.0, np.log(np.sum(terms[::2] - terms[1::2])) - statistic * u[0, 0] / 2)


def _angles(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) * np.pi / count
