"""How and where replicates are run."""

import dataclasses
import os
from pathlib import Path
from typing import Any, TypedDict

import jax
import numpy as np

from gofjax.batch import store
from gofjax.batch.default_key import key_for
from gofjax.batch.executors import is_running
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.inputs.arrays import as_count, join

_SEEDS = {"seed", "rng", "random_state"}


class RunOptions(TypedDict, total=False):
    """The keywords that every replicated analysis passes on to its `Plan`."""

    batch: int | None
    executor: Any
    checkpoint: str | os.PathLike[str] | None
    first: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """Replicate i depends on `key` and i alone, so nothing else here changes a result.

    `batch` is how many run side by side; by default, as many as suit the device. `executor` is a
    Dask client or a `concurrent.futures` executor. `checkpoint` is a folder that keeps finished
    replicates. `first` is the index to start from, so that separate jobs can share out a run.
    """

    key: Any = 0
    batch: int | None = None
    executor: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    first: int = 0
    # Which of an analysis's runs this is, if it has several.
    part_number: int | None = None
    # The key of the whole analysis, in such a run.
    whole_key: Any = None
    # Whether the same call has just made a run like this, which is then no sign of more to come.
    follows: bool = False
    # About how many runs like this the analysis makes, which together may be worth compiling.
    alike: int = 1
    # Whether `first` was stated, so that the run is one range among several.
    is_range: bool = False

    @staticmethod
    def of(key: Any, options: RunOptions, data: PyTree = ()) -> "Plan":
        """With no `key`, that of an existing checkpoint, or else one derived from `data`."""
        if unknown := sorted(set(options) - set(RunOptions.__annotations__)):
            hint = " Random draws are seeded with key=." if _SEEDS & set(unknown) else ""
            raise TypeError(f"There is no option {join(unknown)}.{hint}")
        if key is None and (folder := options.get("checkpoint")) is not None:
            key = _key_in(Path(folder))
        return Plan(key_for(data) if key is None else key, is_range="first" in options, **options)

    def __post_init__(self) -> None:
        as_key(self.key)
        as_count("first", self.first, 0)
        if self.batch is not None:
            as_count("batch", self.batch)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(
                "executor must be a Dask Client or a concurrent.futures executor; got "
                f"{self.executor!r}."
            )

    def range_of(self, count: int) -> Any:
        """Which replicates a run holds, as a row: the key's two words, its first and its end."""
        return _range(as_key(self.key), self.first, self.first + count)

    def part(self, number: int, same_key: bool = False) -> "Plan":
        """The plan for one of the runs that make up an analysis; independent unless `same_key`."""
        key = self.key if same_key else _folded(as_key(self.key), number)
        return dataclasses.replace(self, key=key, part_number=number, whole_key=self.key)


@compiled
def _folded(words: Array, number: int) -> Array:
    return jax.random.key_data(jax.random.fold_in(typed_key(words), number))


def _key_in(folder: Path) -> np.ndarray | None:
    if not (folder / store.MANIFEST).exists():
        return None
    # Version 1 did not record the key of an analysis in parts, and its default was 0.
    return np.array(store.read_manifest(folder).get("key", [0, 0]), np.uint32)


@inspects(otherwise=None)
def _range(words: Array, first: int, end: int) -> np.ndarray:
    return np.array([[*np.asarray(words), first, end]], np.uint32)


def for_step(options: RunOptions, name: str | None = None) -> RunOptions:
    """The options for a further run within an analysis, which is always run whole.

    Its checkpoint is the folder `name` within the analysis's own; with no name, it has none.
    """
    folder = options.get("checkpoint")
    own = options | {"checkpoint": Path(folder, name) if folder and name else None}
    own.pop("first", None)
    return own


@dataclasses.dataclass(frozen=True)
class RunSite:
    """Where a result was run, for later steps to run there too. It is no part of the result."""

    options: RunOptions = dataclasses.field(default_factory=RunOptions, compare=False)

    def usable_options(self) -> RunOptions:
        """The options, less an executor that has been shut down or a folder that has gone."""
        executor = self.options.get("executor")
        folder = self.options.get("checkpoint")
        usable = folder is not None and os.access(folder, os.W_OK)
        if not (executor is not None and is_running(executor)):
            executor = None
        return self.options | {"executor": executor, "checkpoint": folder if usable else None}

    def __reduce__(self) -> tuple[Any, ...]:
        return RunSite, ()
