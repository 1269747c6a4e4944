"""What code that is written for the standard can ask of the namespace."""

from typing import Any

import numpy as np

from loopwise._trace.functions import isdtype
from loopwise._trace.protocol import API_VERSIONS, DEVICE, require_device
from loopwise.xp._creation import default_float

__array_api_version__ = API_VERSIONS[-1]

_DTYPES = (
    *(np.bool, np.int8, np.int16, np.int32, np.int64),
    *(np.uint8, np.uint16, np.uint32, np.uint64, np.float32, np.float64),
)


class Info:
    """The answers hold for traced values. Concrete arrays can do more."""

    def capabilities(self) -> dict[str, bool | int]:
        """No shape may depend on a traced value."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> str:
        """The device of every traced value, wherever its program will run."""
        return DEVICE

    def devices(self) -> list[str]:
        """Just the default one."""
        return [DEVICE]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """What Python's numbers become. The complex dtype is for concrete arrays only."""
        require_device(device)
        return {
            "real floating": default_float().type,
            "complex floating": np.complex128,
            "integral": np.int64,
            "indexing": np.int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """By name, all that can be traced, or those of a kind that `isdtype` takes."""
        require_device(device)
        return {np.dtype(x).name: x for x in _DTYPES if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> Info:  # noqa: N807
    """An object that tells this namespace's capabilities, devices and dtypes."""
    return Info()
