"""The folder format that checkpoints and saved results share. See docs/scale.md.

A file gets its name only once it is whole, so a crash or a full disk leaves nothing half written,
and writers need no lock.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

FORMAT = "gofjax"
VERSION = 3
MANIFEST = "manifest.json"


_SIGNS_OF_DAMAGE = (ValueError, EOFError, FileNotFoundError, NotImplementedError, TypeError)


def create(
    folder: Path, manifest: Mapping[str, Any], arrays: Mapping[str, Mapping[str, Any]]
) -> bool:
    """Make the folder with all its files at once. False if something else is already there."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **manifest}, indent=1).encode()
    if folder.exists():
        return folder.is_dir() and not any(folder.iterdir()) and _fill(folder, text, arrays)
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.tmp")
    try:
        draft.mkdir(parents=True)
        _fill(draft, text, arrays)
        try:
            draft.rename(folder)
        except OSError:
            if not (folder / MANIFEST).exists():  # else another process got there first
                raise
            return False
        return True
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _fill(folder: Path, manifest: bytes, arrays: Mapping[str, Mapping[str, Any]]) -> bool:
    """Write into an empty folder. One that the user made is kept, with its permissions."""
    try:
        with open(folder / MANIFEST, "xb") as file:
            file.write(manifest)
            file.flush()
            os.fsync(file.fileno())
        for name, columns in arrays.items():
            write_arrays(folder / name, columns)
    except FileExistsError:  # another process got there first
        return False
    except BaseException:
        for name in (*arrays, MANIFEST):
            (folder / name).unlink(missing_ok=True)
        raise
    return True


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f"{folder} is not a gofjax checkpoint or result. It was left as it is.")
    if manifest.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"{folder} has format version {manifest.get('version')}, and this release reads "
            f"versions up to {VERSION}. Upgrade gofjax."
        )
    return manifest


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    _write(path, lambda file: np.savez(file, allow_pickle=False, **arrays))


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays, or None if the file is damaged. Each has a checksum."""
    import zipfile

    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, *_SIGNS_OF_DAMAGE):
        return None


def _write(path: Path, fill: Callable[[IO[bytes]], Any]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "wb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
