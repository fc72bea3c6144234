"""What every `conf_int` returns: a tree of [low, high] that prints as a table."""

import functools
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.base.shell import inspects
from gofjax.engine.base.warning import warn
from gofjax.inputs.arrays import join
from gofjax.inputs.layout import Layout
from gofjax.results.export import by_name
from gofjax.results.formatting import percent, plural, rounded_like
from gofjax.results.report import ROWS_SHOWN, Report, Table
from gofjax.results.result import Result, StandIn

# For a batch, so many fit across the page.
_QUANTITIES_SHOWN = 4


@record
class Intervals(Result):
    """`ends` has a row for each of the layout's names, after any axes of a batch."""

    ends: Array
    centre: Array
    layout: Layout = static()
    level: float = static()
    # The method of each row, or one for them all.
    methods: tuple[str, ...] = static()
    facts: tuple[tuple[str, str], ...] = static(default=())
    notes: tuple[str, ...] = static(default=())
    # The Monte Carlo error of each end, for intervals from draws.
    errors: Array | None = None

    @property
    def method(self) -> str:
        return join(dict.fromkeys(filter(None, self.methods)))

    def concerns(self) -> list[str]:
        return list(self.notes)

    def warned(self) -> PyTree:
        """The tree of ends, after a warning of each note."""
        for note in self.notes:
            warn(note)
        return self.restored()

    def restored(self) -> PyTree:
        tree = self.layout.unflatten(self.ends, trailing=1)
        shown = self._printing(tree) if type(tree) in _PRINTING else None
        return tree if shown is None else shown

    @inspects(otherwise=None)
    def _printing(self, tree: PyTree) -> "Printing":
        kind = _PRINTING[type(tree)]
        shown = tree.view(kind) if isinstance(tree, np.ndarray) else kind(tree)
        shown.table = self
        return shown

    def exported(self) -> dict[str, Any]:
        figures = {"value": self.centre, "low": self.ends[..., 0], "high": self.ends[..., 1]}
        named = {name: by_name(self.layout.names, values) for name, values in figures.items()}
        return {"level": self.level, "method": self.method} | named

    def _columns(self) -> dict[str, Any]:
        """A row for each quantity; for a batch, a row for each fit."""
        names = self.layout.names
        low, high = (self.ends[..., 0], self.ends[..., 1])
        if low.ndim == 1:
            figures = {"estimate": self.centre, "low": low, "high": high}
            return {"quantity": names} | figures | {"method": np.resize(self.methods, len(names))}
        sides = {"low": by_name(names, low), "high": by_name(names, high)}
        return {f"{k}_{side}": own[k].ravel() for k in names for side, own in sides.items()}

    def report(self) -> Report:
        title = f"{percent(self.level)} intervals, {self.method}"
        if self.ends.ndim > 2:
            title += f": {plural(self.centre[..., 0].size, 'fit')}"
        return Report(title, [self._table()], dict(self.facts), self.concerns())

    def shown(self, i: int) -> list[str]:
        return _shown(self.ends[i], self.centre[i])

    def method_of(self, i: int) -> str:
        """For a row of a table, if the title cannot say it."""
        if len(set(filter(None, self.methods))) > 1:
            return self.methods[i]
        return ""

    def _table(self) -> Table:
        names = self.layout.names
        if self.ends.ndim == 2:
            rows = [
                [name, *self.shown(i), self.method_of(i)]
                for i, name in enumerate(names[:ROWS_SHOWN])
            ]
            header = [
                "",
                "estimate",
                "low",
                "high",
                ("method" if any(row[-1] for row in rows) else ""),
            ]
            return Table(header, rows, len(names))
        places = list(np.ndindex(self.centre.shape[:-1]))
        rows = []
        for place in places[:ROWS_SHOWN]:
            pairs = zip(self.ends[place][:_QUANTITIES_SHOWN], self.centre[place], strict=False)
            cells = [" to ".join(_shown(*pair)[1:]) for pair in pairs]
            rows.append([", ".join(map(str, place)), *cells])
        return Table(["fit", *names[:_QUANTITIES_SHOWN]], rows, len(places))


def _shown(ends: Array, centre: Array) -> list[str]:
    """The estimate and its ends, to the digits that the nearer end leaves in doubt."""
    with np.errstate(invalid="ignore"):
        reach = np.abs(ends - centre)
    unit = np.min(reach, where=(reach > 0) & (reach < np.inf), initial=np.inf) / 2
    return [rounded_like(v, min(unit, abs(v))) for v in np.append(centre, ends)]


class Printing(StandIn):
    """A container of ends that has its `table`, and borrows from it what results can do."""

    table: Intervals | None = None

    def as_result(self) -> Intervals | None:
        return self.table

    def __getattr__(self, name: str) -> Any:
        if self.table is None or name not in _BORROWED:
            raise AttributeError(name)
        return getattr(self.table, name)

    def __repr__(self) -> str:
        if self.table is None:
            return super().__repr__()
        return repr(self.table)

    def __str__(self) -> str:
        if self.table is None:
            return super().__str__()
        return str(self.table)


_BORROWED = frozenset("method level notes to_frame to_dict to_json to_csv _repr_html_".split())


class _Dict(Printing, dict[Any, Any]):
    pass


class _List(Printing, list[Any]):
    pass


class _Tuple(Printing, tuple[Any, ...]):
    pass


class _Array(Printing, np.ndarray):
    """What is taken from it, or computed from it, is a plain array."""

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self) if self.table is None else self.table)


_PRINTING: dict[type, Any] = {dict: _Dict, list: _List, tuple: _Tuple, np.ndarray: _Array}


def _flattened(plain: type, shown: Any) -> tuple[list[Any], Any]:
    tree = plain(shown)
    return jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)


for _plain in (dict, list, tuple):
    jax.tree_util.register_pytree_node(
        _PRINTING[_plain], functools.partial(_flattened, _plain), jax.tree.unflatten
    )
