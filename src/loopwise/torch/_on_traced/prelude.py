"""What a leaf runs as it is, and the interpreter can also run."""

from typing import Any


def with_hooks(module: Any, before: Any, after: Any, args: Any, kwargs: Any) -> Any:
    for hook, takes_keywords in before:
        if takes_keywords:
            if (changed := hook(module, args, kwargs)) is not None:
                args, kwargs = changed
        elif (changed := hook(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = module.forward(*args, **kwargs)
    for hook, takes_keywords in after:
        given = (args, kwargs) if takes_keywords else (args,)
        if (changed := hook(module, *given, result)) is not None:
            result = changed
    return result
