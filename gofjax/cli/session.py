"""What every subcommand shares: its input file, its outputs, and how it ends."""

import dataclasses
import json
import os
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from gofjax.cli.input.reading import read_table
from gofjax.cli.input.table import Table
from gofjax.engine.base.warning import GofjaxWarning
from gofjax.inputs.arrays import join
from gofjax.results import export
from gofjax.results.report import printable

# Exit codes. The first is the one that click gives for a bad option.
BAD_INPUT = 2
FAILED_FIT = 3


class FitFailed(Exception):
    """The input was fine, and no optimum was found."""


@dataclasses.dataclass
class Session:
    file: str
    as_json: bool
    plot: str | None
    output: str | None
    seed: int | None
    decimal: str | None = None
    sheet: str | None = None
    omit_missing: bool = False
    results: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def read(self, *wanted: str | None, labels: Collection[str | None] = ()) -> Table:
        """The table with the `wanted` columns, of which some are sure to be `labels`."""
        names = [name for name in wanted if name is not None]
        table = read_table(self.file, names, self.decimal, self.sheet, self.note)
        if self.omit_missing:
            table, dropped = table.without_missing(names or table.header, labels)
            if dropped:
                self.note(
                    f"Left out {len(dropped)} incomplete row{'s' * (len(dropped) > 1)}: "
                    f"{join(dropped)}."
                )
        return table

    def protect(self, inputs: Sequence[str]) -> None:
        """Refuse outputs that cannot be written, or that would overwrite one of these files."""
        for source in inputs:
            _check_outputs(source, [path for path in (self.plot, self.output) if path], self.plot)

    def note(self, text: str) -> None:
        """Something that the user must know, which also goes into the JSON."""
        self.notes.append(text)
        self.progress(text)

    def progress(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def show(self, name: str, result: Any, heading: str = "") -> None:
        self.results[name] = result
        if not self.as_json:
            print(printable(f"{heading}: ") * bool(heading) + str(result), end="\n\n", flush=True)

    def finish(self, table: Any, draw: Callable[[], Any]) -> None:
        """Write the files that were asked for: a result's table, and a picture."""
        if self.output:
            table.to_csv(self.output)
        if self.plot:
            import matplotlib.pyplot as plt

            plt.switch_backend("agg")
            draw()
            plt.gcf().savefig(self.plot, dpi=200)
            plt.close()


def run(command: Callable[..., None], common: dict[str, Any], options: dict[str, Any]) -> int:
    """Run a subcommand, and return its exit code."""
    session = Session(**common)
    code = 0
    try:
        session.protect([session.file])
        # The printouts say it all.
        with warnings.catch_warnings(action="ignore", category=GofjaxWarning):
            command(session, **options)
    except (ValueError, TypeError, OSError) as error:
        session.progress(f"Error: {error}")
        return BAD_INPUT
    except FitFailed as error:
        session.progress(f"Error: {error}")
        code = FAILED_FIT
    if session.as_json:
        described = {name: result.to_dict() for name, result in session.results.items()}
        for note in dict.fromkeys(
            note for result in described.values() for note in result["notes"]
        ):
            session.progress(f"Note: {note}")
        print(json.dumps(export.as_json(described | {"notes": session.notes}), indent=2))
    return code


def _check_outputs(source: str, outputs: Sequence[str], plot: str | None) -> None:
    read = os.fstat(0) if source == "-" else os.stat(source)
    for path in map(Path, outputs):
        if path.exists() and os.path.samestat(path.stat(), read):
            raise ValueError(f"{path} is the input file, and would be overwritten. Give another.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(
                f"{path} cannot be written: it is a folder, or its folder does not exist."
            )
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise ValueError("--plot and --output need different paths.")
    if plot and Path(plot).suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".eps"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg, .jpg or .eps; got {plot}.")
