"""One distribution: a family with values for its parameters."""

from collections.abc import Callable
from typing import Any

from gofjax.engine.base.records import Array, record


@record
class Distribution:
    """As from `gj.families.normal(loc=0, scale=1)`."""

    family: Any
    params: dict[str, Array]

    def __getattr__(self, name: str) -> Callable[..., Array]:
        """Any public method of the family, with the parameters filled in."""
        if name in ("mean", "variance", "skewness", "kurtosis"):
            return lambda: getattr(self.family, name)(self.params)
        if name in ("log_pdf", "log_cdf", "log_sf", "pdf", "cdf", "sf", "quantile", "sample"):
            return lambda first, *args, **options: getattr(self.family, name)(
                first, self.params, *args, **options
            )
        raise AttributeError(name)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={self.params[name]:g}" for name in self.family.limits)
        return f"{self.family.name}({values})"
