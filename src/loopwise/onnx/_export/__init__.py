"""Writes a traced function as a standard ONNX model."""

import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnx import ModelProto


def export(
    f: Callable[..., Any],
    /,
    *example_args: Any,
    path: str | os.PathLike[str] | None = None,
    **example_kwargs: Any,
) -> ModelProto:
    """Return an ONNX model that computes `f`, for arguments like the examples.

    Each number and array in the examples becomes an input, unless it is static. Whatever else
    `f` uses is kept in the model: defaults, arrays that it reads from outside, and arguments
    that `functools.partial` has bound. An element that fails gives NaN, or 0 if it is no float.

    The batch dimensions of an `elementwise` or `blockwise` function, and the mapped axis of
    `lw.vmap(f)`, may have any size when the model runs. All other sizes are the examples'.

    Parameters
    ----------
    path
        A file to save the model in as well. It is replaced whole, or not at all.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw, loopwise.onnx
    >>> norm = lw.blockwise("(n)->()")(lambda v: np.sqrt(v @ v))
    >>> (v,) = loopwise.onnx.export(norm, np.ones((1, 3))).graph.input
    >>> v.name, [size.dim_param or size.dim_value for size in v.type.tensor_type.shape.dim]
    ('v', ['batch', 3])
    """
    from loopwise._api import exporting
    from loopwise.onnx._export import models

    target = None if path is None else Path(path)
    model = models.model_of(exporting.traced(f, example_args, example_kwargs))
    if target is not None:
        _save(model, target.resolve())
    return model


def _save(model: ModelProto, path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}, as there is no folder {path.parent}")
    if path.exists() and not path.is_file():  # a pipe or a device would be replaced, not written to
        raise OSError(f"cannot save {path}, as it exists and is not a regular file")
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(model.SerializeToString())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
