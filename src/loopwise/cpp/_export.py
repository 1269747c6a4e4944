"""Writes a function, and its reverse derivative, as a C++ project."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from loopwise._api import exporting
from loopwise._locks import COMPILING
from loopwise.cpp import _bindings, _directory, _entries, _kernels

_LONGEST_NAME = 64


def export(
    f: Callable[..., Any],
    /,
    *example_args: Any,
    directory: str | os.PathLike[str],
    bindings: Literal["torch", "numpy", "none"] = "torch",
    name: str | None = None,
    **example_kwargs: Any,
) -> Path:
    """Write `f` and its reverse derivative as C++17, with a `CMakeLists.txt`.

    Each number and array in the examples becomes an argument of `entry`, unless it is static, and
    keeps the example's dtype. Whatever else `f` uses is compiled in. Batch dimensions stay open,
    and all other sizes are the examples'. No compiler is needed.

    Parameters
    ----------
    directory
        Where the files go. It is made if need be, and an earlier export in it is replaced.
    bindings
        "torch" for an operator on `torch::Tensor`, with autograd; "numpy" for a Python extension
        module; or "none" for a C interface over pointers, shapes and strides.
    name
        What the names of files, namespaces and symbols start with. By default it is the
        function's, in ASCII letters, digits and underscores.

    Returns
    -------
    pathlib.Path
        The directory.

    Raises
    ------
    FileExistsError
        If a file would be replaced that no export wrote, or that has been edited since. Nothing
        has then been written.

    Examples
    --------
    >>> import tempfile
    >>> import loopwise as lw, loopwise.cpp
    >>> half = lw.elementwise(lambda x: x / 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = loopwise.cpp.export(half, 1.0, directory=folder, bindings="none", name="half")
    ...     sorted(file.name for file in path.glob("half*"))
    ['half_c.cpp', 'half_c.h', 'half_kernel.h', 'half_loops.cpp']
    """
    target = Path(directory)
    if not isinstance(bindings, str) or bindings not in _bindings.BINDINGS:
        raise ValueError(f'bindings must be "torch", "numpy" or "none"; got {bindings!r}')
    if name is not None and not (
        isinstance(name, str) and _directory.NAME.fullmatch(name) and len(name) <= _LONGEST_NAME
    ):
        raise ValueError(
            f"name must be at most {_LONGEST_NAME} ASCII letters and digits, with a letter first "
            f"and single underscores between them; got {name!r}"
        )
    call = exporting.traced(f, example_args, example_kwargs)
    name = name or _name_from(call.name)
    with COMPILING:
        entries = _entries.entries_of(call)
        files = _kernels.files(name, entries) | _bindings.files(bindings, name, entries)
    entry, vjp = entries
    if vjp.refusal and vjp.cotangents and vjp.results:
        warnings.warn(f"entry_vjp will only report an error: {vjp.refusal}", stacklevel=2)
    facts = {"name": name, "bindings": bindings, **{x.name: x.facts() for x in (entry, vjp)}}
    _directory.write(target, files, facts)
    return target


def _name_from(function: str) -> str:
    name = "_".join(re.findall(r"[A-Za-z0-9]+", function))[:_LONGEST_NAME].rstrip("_")
    return name if _directory.NAME.fullmatch(name) else f"kernel_{name}".rstrip("_")
