"""An export on disk. Its manifest says which files are its own, and how they were left."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopwise._ir.types import STORED

MANIFEST = "loopwise.json"
FORMAT = 1
NAME = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")
_FILE = re.compile(r"\w+\.\w+", re.ASCII)
_DIGEST = re.compile(r"[0-9a-f]{64}")


def write(directory: Path, files: Mapping[str, str], facts: Mapping[str, Any]) -> None:
    """Nothing is changed unless every file can be."""
    if os.path.lexists(directory) and not directory.is_dir():
        raise NotADirectoryError(f"cannot export to {directory}, which is not a folder")
    contents = {name: text.encode() for name, text in files.items()}
    digests = {name: _digest(data) for name, data in contents.items()}
    earlier: dict[str, str] = {}
    if os.path.lexists(directory / MANIFEST):
        try:
            earlier = read_manifest(directory)["files"]
        except (OSError, ValueError) as error:
            raise FileExistsError(f"{error}; move it, or export to another folder") from None
    found = {name: _digest_of(directory / name) for name in {*earlier, *contents}}
    changed = [name for name in contents if found[name] != digests[name]]
    if taken := [name for name in changed if found[name] not in (None, earlier.get(name))]:
        raise FileExistsError(
            f"exporting to {directory} would overwrite {', '.join(taken)}, which no export wrote "
            "as it is now; move what you want to keep, or export to another folder"
        )
    manifest = {"format": FORMAT, **facts, "files": digests}
    contents[MANIFEST] = f"{json.dumps(manifest, indent=1)}\n".encode()
    _replace_all(directory, {name: contents[name] for name in [*changed, MANIFEST]})
    for name, digest in earlier.items():
        if name not in contents and found[name] == digest:
            (directory / name).unlink()


def _replace_all(directory: Path, contents: Mapping[str, bytes]) -> None:
    """All are written before any is replaced, so that a full disk leaves the earlier export."""
    directory.mkdir(parents=True, exist_ok=True)
    partials = {name: directory / f".{secrets.token_hex(8)}.partial" for name in contents}
    try:
        for name, partial in partials.items():
            partial.write_bytes(contents[name])
        for name, partial in partials.items():
            partial.replace(directory / name)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()  # git may change line ends


def _digest_of(path: Path) -> str | None:
    """`None` if nothing is there. An export writes no links or folders, so those match nothing."""
    if not os.path.lexists(path):
        return None
    return _digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else ""


def read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    if not path.is_file():
        raise FileNotFoundError(f"{directory} holds no export, as {path} is not a file")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": int(format)} if format > FORMAT:
            raise ValueError(f"{path} has format {format}, which needs a later loopwise")
        case {
            "format": 1,
            "name": str(name),
            "bindings": "torch" | "numpy" | "none",
            "entry": {"arguments": list(arguments), "results": int()},
            "entry_vjp": {"arguments": list(others), "results": int()},
            "files": dict(files),
        } if (
            NAME.fullmatch(name)
            and all(map(_is_argument, arguments + others))
            and all(_FILE.fullmatch(x) and _DIGEST.fullmatch(str(files[x])) for x in files)
        ):
            return dict(manifest)
    raise ValueError(f"{path} is not the manifest of an export")


def _is_argument(described: Any) -> bool:
    match described:
        case [str(), str(dtype)]:
            return any(dtype == each.name for each in STORED)
    return False


def read_sources(directory: Path, manifest: Mapping[str, Any]) -> dict[str, bytes]:
    """As they are now, with any edits."""
    if missing := [name for name in manifest["files"] if not (directory / name).is_file()]:
        raise FileNotFoundError(f"the export in {directory} lacks {', '.join(missing)}")
    return {name: (directory / name).read_bytes() for name in manifest["files"]}
