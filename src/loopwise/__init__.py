"""Plain Python loops over scalars, run on arrays as SIMD code on every core."""

from loopwise import xp
from loopwise._api.function import Function, elementwise
from loopwise._environment import Environment, current_environment
from loopwise._errors import LoopwiseError, StepLimitError, TraceError

__version__ = "0.1.0"

__all__ = [
    "Environment",
    "Function",
    "LoopwiseError",
    "StepLimitError",
    "TraceError",
    "current_environment",
    "elementwise",
    "xp",
]
