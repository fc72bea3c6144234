"""A file's columns, as counts, labels or flags."""

from collections.abc import Sequence

import numpy as np

from gofjax.cli.input.table import Table
from gofjax.cli.session import Session
from gofjax.inputs.arrays import join
from gofjax.likelihoods.samples.censored import doubt_about_flags

# A column with more labels is taken for a mistake, such as one of names.
MOST_LEVELS = 500


def could_be_column(table: Table, number: str, used: Sequence[str]) -> bool:
    exists = number in table.header or int(number) <= len(table.header)
    return exists and table.is_numeric(number) and table.title(number) not in map(table.title, used)


def only_column(table: Table, besides: str | None = None) -> str:
    numeric = [
        str(i) for i, title in enumerate(table.header, 1) if title and table.is_numeric(str(i))
    ]
    numeric = [k for k in numeric if besides is None or table.title(k) != table.title(besides)]
    if len(numeric) != 1 and len(table.header) > 1:
        raise ValueError(f"Say which column to use. They are {join(map(repr, table.header))}.")
    return (numeric or ["1"])[0]


def counts_in(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    table.refuse(values < 0, "is negative", name)
    return values


def levels_in(table: Table, name: str) -> np.ndarray:
    labels = table.labels(name)
    if len(set(labels)) > MOST_LEVELS:
        raise ValueError(f"{name} has more than {MOST_LEVELS} categories, which is the limit.")
    return labels


def censored_in(
    session: Session, table: Table, censored: str | None, event: str | None
) -> np.ndarray | None:
    """Which values are only lower limits, from either option."""
    if censored and event:
        raise ValueError("Give --censored or --event, not both.")
    if not (name := censored or event):
        return None
    words = np.char.lower(table.labels(name))
    yes = np.isin(words, ["1", "true", "yes"])
    no = np.isin(words, ["0", "false", "no"])
    one, zero = ("a lower limit", "an exact value")[:: 1 if censored else -1]
    table.refuse(~yes & ~no, f"is not 1, true or yes for {one}, or 0, false or no for {zero}", name)
    if censored and (doubt := doubt_about_flags(table.title(name))):
        session.note(f"{doubt} For the opposite, pass --event.")
    return yes if censored else no
