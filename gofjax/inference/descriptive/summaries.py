"""Plug-in summaries of a sample, which assume no family."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import record
from gofjax.inference.descriptive.survival import kaplan_meier
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    NOT_FREQUENCIES,
    as_column,
    as_flags,
    refuse_rows,
    require_finite,
    require_level,
    require_whole,
    without_masked,
)
from gofjax.likelihoods.common.binning import as_edges
from gofjax.likelihoods.counts.histogram import midpoints
from gofjax.likelihoods.counts.tally import as_counts, total_of
from gofjax.results.formatting import percent
from gofjax.results.tabular import Tabular

# Cells whose widths agree to this share are equal, as they were typed.
_EQUAL_WIDTHS = 1e-6


@record
class Ecdf(Tabular):
    """Columns x, cdf, low and high, with a row for each distinct value. Call it at any points."""

    def __call__(self, x: Any) -> np.ndarray:
        return np.append(0, self["cdf"])[np.searchsorted(self["x"], x, side="right")]


@record
class Description(Tabular):
    """Statistics by name: `description["median"]`."""

    def __getitem__(self, name: str) -> Any:
        if name in self.columns:
            return self.columns[name]
        return dict(zip(self["statistic"], self["value"], strict=True))[name]


def ecdf(data: Any, level: float = 0.95, *, weights: Any = None, censored: Any = None) -> Ecdf:
    """The empirical distribution function, with Kolmogorov's band.

    The band holds the whole true CDF with probability `level`, or more if the data are discrete.
    With `censored`, true where a value is only a lower limit, it is the Kaplan-Meier estimate with
    Hall and Wellner's band, and has columns stderr, at_risk and events too.
    """
    require_level(level)
    if censored is not None:
        return _with_censoring(data, level, weights, censored)
    from scipy import stats

    x, counts = _table(data, weights)
    cdf = np.cumsum(counts) / counts.sum()
    margin = stats.kstwo.ppf(level, max(int(counts.sum()), 1))
    low = np.maximum(cdf - margin, 0)
    high = np.minimum(cdf + margin, 1)
    columns = {"x": x, "cdf": cdf, "low": low, "high": high}
    band = f"{percent(level)} for the whole curve, ± {margin:.3g}, from Kolmogorov's exact law"
    return Ecdf("Empirical distribution function", columns, {"band": band})


def _with_censoring(data: Any, level: float, weights: Any, censored: Any) -> Ecdf:
    require_aligned(data=data, weights=weights, censored=censored)
    data, weights, censored = without_masked((data, weights, censored))
    x, counts = _table(data, weights)
    values = as_column("data", data, np.float64)
    flags = as_flags("censored", as_column("censored", censored, np.float64, len(values)))
    failed = ~flags * (1.0 if weights is None else as_column("weights", weights, np.float64))
    events = np.bincount(np.searchsorted(x, values[failed > 0]), failed[failed > 0], len(x))
    band = f"{percent(level)} for the whole curve up to the last failure (Hall and Wellner)"
    return Ecdf(
        "Kaplan-Meier estimate", {"x": x} | kaplan_meier(events, counts, level), {"band": band}
    )


def describe(
    data: Any, *, weights: Any = None, quantiles: Sequence[float] = (0.25, 0.75)
) -> Description:
    """Moments and quantiles. `weights` are frequencies.

    The variance divides by n - 1; skewness and excess kurtosis are those of the empirical
    distribution. Quantiles interpolate linearly, as NumPy's and R's do by default.
    """
    x, counts = _table(data, weights)
    n = counts.sum()
    mean = x[0] + counts @ (x - x[0]) / n
    m2, m3, m4 = (counts @ (x - mean) ** k / n for k in (2, 3, 4))

    def quantile(share: float) -> float:
        if not 0 <= share <= 1:
            raise ValueError(f"quantiles are shares from 0 to 1; got {share!r}.")
        place, fraction = divmod(share * max(n - 1, 0), 1)
        ranks = np.searchsorted(np.cumsum(counts), [place, place + 1], side="right")
        below, above = x[np.minimum(ranks, len(x) - 1)]
        return below + fraction * (above - below)

    with np.errstate(invalid="ignore", divide="ignore"):
        variance = m2 * n / (n - 1)
        values = {"n": n, "mean": mean, "variance": variance, "std": np.sqrt(variance)}
        values |= {"skewness": m3 / m2**1.5, "kurtosis": m4 / m2**2 - 3}
    values |= {"min": x[0], "median": quantile(0.5), "max": x[-1]}
    values |= {percent(share): quantile(share) for share in quantiles}
    columns = {"statistic": np.array(list(values)), "value": np.array(list(values.values()))}
    return Description("Sample summary", columns)


def histogram_density(data: Any, bins: Any = "auto", *, weights: Any = None) -> Tabular:
    """The share of the whole sample in each cell over its width, with binomial errors."""
    x, counts = _table(data, weights)
    if isinstance(bins, str):
        bins = int(np.clip(2 * counts.sum() ** 0.4, 1, 200))
    inside, edges = np.histogram(x, bins, weights=counts)
    share = inside / counts.sum()
    width = np.diff(edges)
    columns = {"low": edges[:-1], "high": edges[1:], "count": inside, "density": share / width}
    columns["density_error"] = np.sqrt(share * (1 - share) / counts.sum()) / width
    return Tabular("Histogram density", columns)


@in_full_precision
def sheppard_variance(counts: Any, edges: Any) -> Any:
    """The variance of grouped data, less Sheppard's h² / 12 for cells of equal width h.

    An open cell counts as one more of that width, which biases the result if it holds much.
    This is a JAX function, so it can be part of an estimator.
    """
    counts = as_counts("counts", counts)
    edges = as_edges("edges", edges, None)
    if counts.shape != (len(edges) - 1,) or len(counts) < 2:
        raise ValueError(f"{len(edges)} edges need {len(edges) - 1} counts; got {counts.shape}.")
    widths = np.diff(edges)
    width = widths[np.isfinite(widths)].mean()
    uneven = np.isfinite(widths) & (np.abs(widths / width - 1) > _EQUAL_WIDTHS)
    refuse_rows(uneven, "the cells are not of equal width", "Use gj.fit_histogram.", "cell")
    middles = midpoints(edges)
    shares = counts / total_of("counts", counts)
    return shares @ (middles - shares @ middles) ** 2 - width**2 / 12


def _table(data: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and how often each occurs."""
    require_aligned(data=data, weights=weights)
    data, weights = without_masked((data, weights))
    x = as_column("data", data, np.float64)
    require_finite("data", x)
    counts = as_column("weights", np.ones(len(x)) if weights is None else weights, float, len(x))
    total_of("weights", as_counts("weights", counts))
    require_whole("weights", counts, NOT_FREQUENCIES)
    values, place = np.unique(x[counts > 0], return_inverse=True)
    return values, np.bincount(place, counts[counts > 0])
