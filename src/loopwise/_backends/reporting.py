"""Says which element an exception belongs to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from loopwise._errors import Location, StepLimitError
from loopwise._options import Options


def for_element(
    error: BaseException,
    location: Location | None,
    index: tuple[int, ...],
    numbers: Mapping[str, Any],
    options: Options,
) -> BaseException:
    """Give an exception its `index`, and add the line and the arguments to its message."""
    element = f"for element {index}"
    if numbers:
        element += (
            f", where {', '.join(f'{name}={_shown(value)}' for name, value in numbers.items())}"
        )
    if isinstance(error, StepLimitError) and location:
        details = f"{location.quotation}\n{element}.\n{_advice(numbers, options)}"
    else:
        details = (
            f"\nat {location}{location.quotation}\n{element}." if location else f"\n{element}."
        )
    has_plain_message = type(error).__str__ is BaseException.__str__ and all(
        isinstance(argument, str) for argument in error.args
    )
    if has_plain_message and len(error.args) <= 1:
        error.args = ((str(error) + details).lstrip(),)
    else:  # its arguments are data, which handlers may rely on
        error.add_note(details.lstrip())
    vars(error)["index"] = index
    return error


def move_to(error: BaseException, index: tuple[int, ...]) -> None:
    """Correct the `index` of an exception from a run on part of the batch, and its message."""
    old, new = (f"for element {each}" for each in (vars(error)["index"], index))
    vars(error)["index"] = index
    if any(old in note for note in getattr(error, "__notes__", ())):
        error.__notes__ = [note.replace(old, new) for note in error.__notes__]
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (error.args[0].replace(old, new),)


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray) or not value.ndim:
        return str(value)
    text = np.array2string(value, separator=", ", threshold=16, edgeitems=2, formatter={"all": str})
    return " ".join(text.split())


def _advice(numbers: Mapping[str, Any], options: Options) -> str:
    advice = 'Test for NaN before the loop, raise max_steps, or pass on_error="nan".'
    is_single = any(
        getattr(value, "dtype", None) in (np.float32, np.float16) for value in numbers.values()
    )
    if is_single if options.compute_dtype is None else options.compute_dtype == np.float32:
        advice += '\nIf the tolerance is too tight for float32, pass compute_dtype="float64".'
    return advice
