"""What every result can do: print, tabulate, be indexed as a batch, and be saved."""

import abc
import inspect
import json
import sys
from typing import Any, ClassVar

import jax
import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.promotion import relax_members
from gofjax.engine.base.shell import inspects
from gofjax.engine.progress import activity, with_progress
from gofjax.results import export
from gofjax.results.report import Report

_SPELLED = {"χ": "chi", "σ": "sigma", "α": "alpha", "β": "beta", "Δ": "delta "}
_SPELLED |= {"≤": "<=", "²": "2", "±": "+/-", "×": "x"}


class Stored:
    """A record that `gj.save` writes. Its name and its fields' names are part of the format."""

    kinds: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("gofjax."):  # loading must never reach another's code
            Stored.kinds[cls.__name__] = cls

    def saved(self) -> "Stored":
        """What to write in its place, if it holds functions."""
        return self

    def restored(self) -> Any:
        """What it stands for, once it has been read."""
        return self


class Result(Stored, abc.ABC):
    """Something that gofjax returns, as a record. It need say only its `report` and `figures`."""

    # The attributes that `to_dict` gives, where they are not None.
    figures: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        relax_members(cls)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, with_progress(member))

    @abc.abstractmethod
    def report(self) -> Report:
        """The content of the printout."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `vmap` has added, if any."""
        return ()

    def concerns(self) -> list[str]:
        """The reasons not to trust it. A direct call warns of each."""
        return []

    def exported(self) -> dict[str, Any]:
        """The figures, by name."""
        return {k: value for k in self.figures.split() if (value := getattr(self, k)) is not None}

    def to_dict(self) -> dict[str, Any]:
        """The figures and the printout's notes, as Python values. NaN and infinity are None."""
        report = self._shown()
        return export.as_json({"title": report.title} | self.exported() | {"notes": report.notes})

    def to_json(self, **options: Any) -> str:
        return json.dumps(self.to_dict(), allow_nan=False, **options)

    def to_frame(self) -> Any:
        """A pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def to_csv(self, path: Any) -> None:
        """Write `to_frame()`. Text that a spreadsheet would run gets a leading quote."""
        export.write_csv(self.to_frame(), path)

    def _columns(self) -> dict[str, Any]:
        """The table; by default, one row of the figures that are single values."""
        figures = self.exported().items()
        return {k: [v] for k, v in figures if np.ndim(v) == 0 and not isinstance(v, dict)}

    def _shown(self) -> Report:
        with activity("printing"):  # which may find intervals
            return self._visible_report() or Report(f"{type(self).__name__} (traced)")

    @inspects(otherwise=None)
    def _visible_report(self) -> Report:
        if self.batch_shape:
            return to_host(self, resident=True).batch_report()
        return self.report()

    def batch_report(self) -> Report:
        return Report(f"{type(self).__name__}, a batch of shape {self.batch_shape}")

    def __getitem__(self, index: Any) -> Any:
        """One of a batch, or some of them."""
        if not self.batch_shape:
            raise TypeError(f"This is one {type(self).__name__}, and not a batch to be indexed.")
        places = tuple(axis[index] for axis in np.indices(self.batch_shape))
        return to_host(jax.tree.map(lambda leaf: leaf[places], to_host(self, resident=True)))

    def __repr__(self) -> str:
        return self._shown().text()

    def __str__(self) -> str:
        return for_stdout(repr(self))

    def _repr_html_(self) -> str:
        return self._shown().html()


class StandIn:
    """A container of another library's, such as a DataFrame, that is returned for a `Result`."""

    def as_result(self) -> Result | None:
        raise NotImplementedError


def unwrapped(result: Any) -> Any:
    """A result itself, or the one that a container stands in for."""
    if isinstance(result, StandIn):
        return result.as_result()
    return result


def for_stdout(text: str) -> str:
    """A printout in characters that `print` can write, as into a file on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(c): name for c, name in _SPELLED.items() if not c.encode(encoding, "ignore")}
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)
