"""Plain Python loops over scalars and arrays, run as SIMD code on every core."""

from loopwise import xp
from loopwise._api.decorators import blockwise, elementwise, jit
from loopwise._api.flow import cond, fori_loop, scan, scan_until, switch, while_loop
from loopwise._api.function import Function
from loopwise._api.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian
from loopwise._api.products import jvp, vjp
from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.implicit import implicit
from loopwise._api.rules.stop import stop_gradient
from loopwise._api.vmap import vmap
from loopwise._environment import Environment, current_environment
from loopwise._errors import LoopwiseError, StepLimitError, TraceError

__version__ = "0.1.0"

__all__ = [
    "Environment",
    "Function",
    "LoopwiseError",
    "StepLimitError",
    "TraceError",
    "blockwise",
    "cond",
    "current_environment",
    "custom_jvp",
    "elementwise",
    "fori_loop",
    "grad",
    "hessian",
    "implicit",
    "jacobian",
    "jit",
    "jvp",
    "scan",
    "scan_until",
    "stop_gradient",
    "switch",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vmap",
    "while_loop",
    "xp",
]
