"""Machine code on disk. Whatever goes wrong here costs a compile and nothing more."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import llvmlite

from loopwise._environment import current_environment

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cached(name: str, key: str, compile: Callable[[], bytes]) -> bytes:
    """The code for `key`, which must say everything that the code depends on but the compiler."""
    environment = current_environment()
    digest = hashlib.sha256(f"{llvmlite.__version__} {source_digest()}\n{key}".encode()).digest()
    path = environment.cache_dir / f"{digest.hex()[:40]}.o"
    with contextlib.suppress(OSError, ValueError):
        stored = path.read_bytes()
        checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if checksum == _checksum(digest, code):
            environment._log("cache hit for %s in %s", name, path)
            return code
    environment._log("compile %s", name)
    code = compile()
    with contextlib.suppress(OSError, ValueError):
        _write_atomically(path, _checksum(digest, code) + code)
    return code


def _checksum(digest: bytes, code: bytes) -> bytes:
    """It covers the key too, so that a sound file under the wrong name is refused."""
    return hashlib.sha256(digest + code).digest()


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@functools.cache
def source_digest() -> str:
    """Of loopwise itself, since installs from git can differ under one version number."""
    digest = hashlib.sha256()
    for folder, folders, names in os.walk(Path(__file__).parents[2]):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()
