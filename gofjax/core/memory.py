"""Refusing work that cannot fit in memory."""

import os

from gofjax.core import cgroups


def require_room(needed: int, what: str, remedy: str) -> None:
    """Refuse, before any work is done, an output that would take over half of the memory."""
    memory = cgroups.limits().memory
    if hasattr(os, "sysconf"):
        memory = min(memory, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    if needed > memory / 2:
        raise ValueError(
            f"{what} would take {needed / 1e9:,.1f} GB, over half of the {memory / 1e9:,.1f} GB "
            f"of memory that this process may use. {remedy}"
        )
