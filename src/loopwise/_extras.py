"""The error for a bridge whose library is missing."""

import importlib


def require(bridge: str, extra: str, *modules: str) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:  # it is there, but broken
                raise
            raise ModuleNotFoundError(
                f"{bridge} needs {module}; install it with pip install 'loopwise[{extra}]'",
                name=module,
            ) from None
