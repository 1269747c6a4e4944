"""Reads a model's bytes and tensors, none of which is trusted."""

import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Error as ProtobufError

from loopwise.onnx._operators.table import dtype_from


def read_model(source: Any) -> tuple[onnx.ModelProto, Path | None]:
    """A model of its own, and the folder that its external data must lie in."""
    folder = None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        source, folder = path.read_bytes(), path.parent.resolve()
    elif not isinstance(source, bytes | bytearray | memoryview | onnx.ModelProto):
        raise TypeError(f"load needs a path, bytes or a ModelProto; got {type(source).__name__}")
    model = onnx.ModelProto()
    try:
        is_parsed = isinstance(source, onnx.ModelProto)
        model.ParseFromString(source.SerializeToString() if is_parsed else bytes(source))
    except (ProtobufError, UnicodeDecodeError) as error:
        raise ValueError(
            f"this is not an ONNX model, or it is truncated or nested too deeply ({error})"
        ) from None
    if not model.graph.output:
        raise ValueError("the model is empty or truncated: it has no graph with an output")
    if not model.opset_import:
        raise ValueError("the model is truncated or incomplete: it names no opset")
    return model, folder


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> Any:
    """A new array. External data is moved into `tensor`, so that it is read only once."""
    dtype, shape = dtype_from(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has the shape {shape}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        tensor.raw_data = _external(tensor, folder, math.prod(shape) * dtype.itemsize)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except ValueError:
        raise ValueError(
            f"the data of the tensor {tensor.name!r} does not fill its shape, {shape}"
        ) from None
    return array.view(np.uint8) != 0 if dtype == np.bool and shape else np.array(array)


def _external(tensor: onnx.TensorProto, folder: Path | None, size: int) -> bytes:
    fields = {each.key: each.value for each in tensor.external_data}
    location = str(fields.get("location", ""))
    subject = f"the external data of {tensor.name!r}, {location!r},"
    if folder is None:
        raise ValueError(f"{subject} has no folder to lie in; load the model by its path")
    spelled, path = PureWindowsPath(location), folder / location  # which knows both separators
    if spelled.anchor or ".." in spelled.parts or "\0" in location:
        raise ValueError(f"{subject} points outside the model's folder")
    if Path(os.path.realpath(path)) != path:
        raise ValueError(f"{subject} is behind a link, which may lead outside the model's folder")
    if not os.path.isfile(path):
        raise ValueError(f"{subject} is not a file in the model's folder")
    try:
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", size))
    except ValueError:
        raise ValueError(f"{subject} has an offset or a length that is no integer") from None
    if length != size:
        raise ValueError(f"{subject} has a length of {length} bytes, but its shape needs {size}")
    if not 0 <= offset <= path.stat().st_size - size:
        raise ValueError(f"{subject} does not have {size} bytes at the offset {offset}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
