"""Descriptions of values that are equal only when the values are.

`repr` will not do: NumPy rounds an array to eight digits, or to what its print options say.
"""

import dataclasses
import enum
import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np


class Description(NamedTuple):
    """The `sizes` and the floating-point `numbers` stand apart from the `text` round them.

    So a size can be given a name, and a number can be compared to within rounding.
    """

    text: str
    sizes: tuple[Any, ...]
    numbers: tuple[float, ...]

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.text.encode(errors="surrogatepass"))
        digest.update(",".join(map(str, self.sizes)).encode())
        digest.update(struct.pack(f"<{len(self.numbers)}d", *self.numbers))
        return digest.hexdigest()[:32]

    def with_names(self, names: Mapping[int, Any]) -> "Description":
        return self._replace(sizes=tuple(names.get(size, size) for size in self.sizes))


class Describer:
    """Builds a description. What it cannot look into goes in `objects`, to be compared by `==`."""

    def __init__(self, objects: list[Any] | None = None) -> None:
        self.objects = [] if objects is None else objects
        self._words: list[str] = []
        self._sizes: list[Any] = []
        self._numbers: list[float] = []

    def finished(self) -> Description:
        return Description(" ".join(self._words), tuple(self._sizes), tuple(self._numbers))

    def write(self, text: str) -> None:
        self._words.append(text)

    def include(self, part: Description) -> None:
        self._words.append(f"<{part.text}>")
        self._sizes += part.sizes
        self._numbers += part.numbers

    def add_sizes(self, sizes: Any) -> None:
        """A length, or a tuple of them."""
        several = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
        self._words.append(f"sizes[{len(several)}]")
        self._sizes += [int(size) if isinstance(size, np.integer) else size for size in several]

    def add(self, value: Any) -> None:
        if value is None or type(value) in (bool, int, str):
            self.write(json.dumps(value))
        elif isinstance(value, enum.Enum):
            self.write(f"{type(value).__name__}.{value.name}")
        elif isinstance(value, tuple | list):
            self.write("(")
            for item in value:
                self.add(item)
            self.write(")")
        elif isinstance(value, Mapping):
            self.add(list(value.items()))
        elif isinstance(value, int | float | complex | np.generic | np.ndarray | jax.Array):
            self._add_array(value)
        elif isinstance(value, np.dtype):
            self.write(value.name)
        else:
            self.add_object(value)

    def add_object(self, value: Any) -> None:
        """Its type is written, and then its parts if it is of a kind that shows them."""
        self.objects.append(value)
        self.write(getattr(value, "__qualname__", type(value).__qualname__))
        if isinstance(value, type):
            return
        if isinstance(own := getattr(value, "description", None), Description):
            self.include(own)
        elif isinstance(value, jax.tree_util.PyTreeDef):
            self._add_parts((value.node_data(), value.children()))
        elif dataclasses.is_dataclass(value):
            self._add_parts([getattr(value, field.name) for field in dataclasses.fields(value)])
        elif isinstance(value, set | frozenset):
            self.add(sorted(described(item).digest for item in value))

    def _add_parts(self, parts: Any) -> None:
        """The whole is compared by `==` already, so no part need be."""
        self.include(described(parts))

    def _add_array(self, value: Any) -> None:
        array = np.asarray(value)
        typed = getattr(value, "dtype", None)
        self.write(type(value).__name__ if typed is None else f"{typed}{array.shape}")
        if array.dtype.kind == "O":
            self.add(array.ravel().tolist())
        elif array.ndim:
            self.write(hashlib.sha256(array.tobytes()).hexdigest())
        elif isinstance(item := array.item(), float):
            self.write("number")
            self._numbers.append(item)
        else:
            self.write(array.tobytes().hex())


def described(value: Any) -> Description:
    describer = Describer()
    describer.add(value)
    return describer.finished()
