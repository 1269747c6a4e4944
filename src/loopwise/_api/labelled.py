"""A call to an elementwise function, some of whose arguments have labels or masks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopwise._api.parameters import Parameters, Role, is_root
from loopwise._api.results import Results
from loopwise._hosts import labels
from loopwise._trees import LEAF, flatten


def call(
    function: Callable[[Sequence[Any], dict[str, Any]], Any],
    parameters: Parameters,
    receiver: tuple[Any, ...],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """`function` takes the same arguments, with plain arrays in place of those."""
    values = parameters.bind((*receiver, *args), kwargs)
    roles = parameters.roles_given(bool(receiver))
    leaves: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    structures = []
    for name, role, value in zip(parameters.names, roles, values, strict=True):
        is_batched = role is Role.BATCHED
        own, form = (
            flatten(value, parameters.cores.is_array_list) if is_batched else ([value], LEAF)
        )
        named = dict(zip(form.paths(name), own, strict=True))
        leaves |= named
        arrays |= {path: leaf for path, leaf in named.items() if is_batched and not is_root(leaf)}
        structures.append(form)
    forms: list[Results] = []

    def on_plain(plain: labels.Named) -> list[Any]:
        given = iter({**leaves, **plain}.values())
        args, kwargs = parameters.unbind([each.build(given) for each in structures])
        form, numbers = Results.of(function(args[len(receiver) :], kwargs))
        forms.append(form)
        return numbers

    results = labels.around(on_plain, arrays)
    return forms[0].build(results)
