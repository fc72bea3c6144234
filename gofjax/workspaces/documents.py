"""Workspaces, JSON Patches and patch sets, as they are in their files."""

import hashlib
import json
import os
import pickle
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from gofjax.inputs.arrays import join

# Far above any published workspace.
MOST_BYTES = 512 * 2**20
# A patch could double a workspace with each "copy".
MOST_COPIED = 16 * 2**20
_TOO_DEEP = "is nested hundreds of levels deep, where the format has about ten."


class Patch(NamedTuple):
    """In a patch set, a patch has a name and `values` for the set's labels."""

    operations: list[Any]
    name: str = ""
    values: tuple[Any, ...] = ()


class PatchSet(NamedTuple):
    patches: list[Patch]
    labels: tuple[str, ...]
    digests: Mapping[str, str]

    def chosen(self, signal: Any) -> Patch:
        """The patch with this name, or with these values."""
        if signal is None and len(self.patches) == 1:
            return self.patches[0]
        wanted = tuple(signal) if isinstance(signal, list | tuple) else (signal,)
        for patch in self.patches:
            if wanted in ((patch.name,), patch.values):
                return patch
        problem = "Choose one with signal=" if signal is None else f"None is {signal!r}"
        raise ValueError(
            f"The patch set has the patches {join(patch.name for patch in self.patches)}. "
            f"{problem}, by its name or its values; gj.exclusion tests them all."
        )

    def require_for(self, workspace: Any) -> None:
        """Patches address channels by their places, so they would corrupt another workspace."""
        text = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode()
        for name in sorted({"md5", "sha256"} & set(self.digests)):
            found = hashlib.new(name, text, usedforsecurity=False).hexdigest()
            if found != str(self.digests[name]).lower():
                raise ValueError(
                    f"The patch set was made for another workspace: its {name} digest is "
                    f"{self.digests[name]}, and this one's is {found}. Use the background-only "
                    "file that it was published with."
                )


def loaded(what: str, given: Any) -> Any:
    """The JSON in a file, or "-" for standard input. Anything else is taken to be parsed."""
    if not isinstance(given, str | os.PathLike):
        return given
    if (
        isinstance(given, str)
        and given.lstrip().startswith(("{", "["))
        and not os.path.exists(given)
    ):
        raise ValueError(
            f"The {what} is a path or parsed JSON. Pass this text to json.loads first."
        )
    if "://" in str(given):
        raise ValueError(
            f"The {what} must be a file, and {given} is an address. Download it first."
        )
    with open(sys.stdin.fileno() if given == "-" else given, "rb", closefd=given != "-") as file:
        too_large = os.fstat(file.fileno()).st_size > MOST_BYTES
        if too_large or len(content := file.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise ValueError(f"The {what} {given} is over the limit of {MOST_BYTES >> 20} MB.")
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError(f"The {what} {given} {_TOO_DEEP}") from None
    except ValueError as error:
        raise ValueError(
            f"The {what} {given} is not JSON: {error}. Unpack an archive first, and convert XML "
            "with pyhf xml2json."
        ) from None


def patch_set(given: Any) -> PatchSet | None:
    """None if the parsed JSON, or the object from pyhf, is not one."""
    if hasattr(given, "patches") and hasattr(given, "metadata"):
        listed = [{"patch": own.patch, "metadata": own.metadata} for own in given.patches]
        given = {"metadata": given.metadata, "patches": listed}
    if not (isinstance(given, Mapping) and "patches" in given):
        return None
    try:
        labels = tuple(map(str, given["metadata"]["labels"]))
        own = [(patch["patch"], patch["metadata"]) for patch in given["patches"]]
        patches = [Patch(list(p), str(about["name"]), tuple(about["values"])) for p, about in own]
        digests = dict(given["metadata"].get("digests", {}))
    except (KeyError, TypeError, ValueError):
        patches = []
    if not patches:
        raise ValueError(
            'A patch set needs "metadata" with "labels", and "patches" that each have a "patch" '
            'and "metadata" with a "name" and "values".'
        )
    names: set[str] = set()
    for patch in patches:
        if patch.name in names:
            raise ValueError(f"The patch set has two patches called {patch.name!r}.")
        if len(patch.values) != len(labels):
            raise ValueError(
                f"The patch {patch.name!r} needs one value for each of {join(labels)}."
            )
        names.add(patch.name)
    return PatchSet(patches, labels, digests)


def completed(workspace: Any, given: Any, signal: Any) -> Any:
    """The parsed workspace after a patch, the chosen one of a set, or each in a list of those."""
    several = isinstance(given, list | tuple) and not any(map(_is_operation, given))
    sources = [loaded("patch", one) for one in (given if several else [given]) if one is not None]
    sets = list(map(patch_set, sources))
    if signal is not None and not any(sets):
        raise ValueError("signal chooses a patch from a patch set, and none was given.")
    result = workspace
    for source, found in zip(sources, sets, strict=True):
        if found is not None:
            found.require_for(workspace)
        elif not isinstance(source := getattr(source, "patch", source), list | tuple):
            raise ValueError(
                "The patch must be a JSON Patch, which is a list of operations, or a patch set. "
                "The workspace comes first, and the patch second."
            )
        result = patched(result, found.chosen(signal) if found else Patch(list(source)))
    return result


def patched(workspace: Any, patch: Patch) -> Any:
    """A copy of the workspace, after the patch."""
    import jsonpatch
    import jsonpointer

    failures = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException)
    name = f"the patch {patch.name}".strip()
    copied = 0
    try:
        result, operations = pickle.loads(pickle.dumps((workspace, patch.operations)))
        for i, operation in enumerate(operations):
            if not _is_operation(operation):
                raise ValueError(f'Operation {i} of {name} has no "op".')
            try:
                if operation["op"] == "copy":
                    source = jsonpointer.resolve_pointer(result, operation["from"])
                    copied += len(pickle.dumps(source))
                if copied <= MOST_COPIED:
                    result = jsonpatch.apply_patch(result, [operation], in_place=True)
            except (*failures, LookupError, TypeError, ValueError, AttributeError) as error:
                raise ValueError(
                    f"Operation {i} of {name} ({operation['op']} at {operation.get('path')}) does "
                    f"not apply: {str(error)[:120]}. Is it for this workspace?"
                ) from None
            if copied > MOST_COPIED:
                raise ValueError(
                    f"A patch may copy {MOST_COPIED >> 20} MB, and {name} copies more."
                )
    except RecursionError:
        raise ValueError(f"The workspace or {name} {_TOO_DEEP}") from None
    return result


def _is_operation(item: Any) -> bool:
    return isinstance(item, Mapping) and "op" in item
