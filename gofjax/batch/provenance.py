"""What the parts of a job say of themselves, by which one run is told from another."""

import abc

import jax

from gofjax.engine.base.records import Array, PyTree, nodes_in


class Observed(abc.ABC):
    """A part that holds data."""

    @abc.abstractmethod
    def observations(self) -> list[Array]:
        """The data and their weights as bare arrays, by which data sets are told apart."""


class Stated(abc.ABC):
    """A part with numbers that the user stated. Floats elsewhere in a job are estimates."""

    @abc.abstractmethod
    def stated(self) -> PyTree:
        """Those numbers."""


def observations_in(tree: PyTree) -> list[Array]:
    """The observations of the parts of a tree that hold data, or if none does, all its arrays."""
    parts = nodes_in(tree, Observed)
    if not parts:
        return jax.tree.leaves(tree)
    return [array for part in parts for array in part.observations()]
