"""Plain Python loops over scalars, run on arrays as SIMD code on every core."""

from loopwise import xp
from loopwise._api.function import Function, elementwise
from loopwise._api.jacobians import grad, hessian, jacobian, value_and_grad, value_and_jacobian
from loopwise._api.products import jvp, vjp
from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.implicit import implicit
from loopwise._api.rules.stop import stop_gradient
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
    "custom_jvp",
    "elementwise",
    "grad",
    "hessian",
    "implicit",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "xp",
]
