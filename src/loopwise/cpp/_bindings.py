"""The entry points of each binding, and the CMake project that builds them."""

import textwrap
from collections.abc import Callable, Sequence

from loopwise._codegen import c
from loopwise.cpp._entries import Entry
from loopwise.cpp._templating import headers, listed, template

_MOST_FOR_AN_OPERATOR = 64  # as `kMostArguments`


def files(bindings: str, name: str, entries: Sequence[Entry]) -> dict[str, str]:
    suffix, write = BINDINGS[bindings]
    target = template(f"{suffix}.cmake", name=name)
    return {
        **headers(f"loopwise_{suffix}_binding.h"),
        **{
            f"{name}_{file}": template(file, name=name, **parts)
            for file, parts in write(name, entries).items()
        },
        "CMakeLists.txt": template("CMakeLists.txt", name=name, suffix=suffix, target=target),
    }


def _names(entry: Entry) -> tuple[list[str], list[str]]:
    """Of its arguments and of its results."""
    names = c.identifiers(x.name for x in (*entry.arguments, *entry.results))
    return names[: len(entry.arguments)], names[len(entry.arguments) :]


def _summary(entry: Entry) -> list[str]:
    lines = ["Takes", *(f"  {x}" for x in entry.arguments), "and gives"]
    lines += (f"  {x}" for x in entry.results)
    return textwrap.wrap(f"Only reports an error: {entry.refusal}", 96) if entry.refusal else lines


def _documented(entry: Entry, declaration: str) -> str:
    return "\n".join([*map(c.comment, _summary(entry)), f"{declaration};"])


def _for_c(name: str, entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    declarations, definitions = [], []
    for entry in entries:
        arguments, results = _names(entry)
        params = [f"const loopwise_array* {x}" for x in arguments]
        params += [f"loopwise_array* {x}" for x in results]
        start, params = f"int {name}_{entry.name}(", params or ["void"]
        declarations.append(_documented(entry, listed(f"LOOPWISE_EXPORT {start}", params, ")")))
        passed = [f"{name}_kernel::{entry.name}", "settings", "last"]
        passed += (f"{{{', '.join(each)}}}" for each in (arguments, results))
        body = listed("  return loopwise::c::enter(", passed, ");")
        definitions.append(f"{listed(start, params, ') {')}\n{body}\n}}")
    counts = (len(each) for entry in entries for each in (entry.arguments, entry.results))
    return {
        "c.h": {"declarations": "\n\n".join(declarations)},
        "c.cpp": {"definitions": "\n\n".join(definitions), "counts": ", ".join(map(str, counts))},
    }


def _for_numpy(name: str, entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    return {"numpy.cpp": {x.name: c.string("\n".join(_summary(x))) for x in entries}}


def _for_torch(name: str, entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    declarations, definitions, schemas = [], [], {}
    for entry in entries:
        arguments, count = _names(entry)[0], len(entry.results)
        is_vjp = entry.name == "entry_vjp"
        type, returned = "torch::Tensor", "results[0]"
        if is_vjp or count != 1:
            type = f"std::tuple<{', '.join([type] * count)}>"
            returned = f"{{{', '.join(f'results[{n}]' for n in range(count))}}}"
        start, params = f"{type} {entry.name}(", [f"const torch::Tensor& {x}" for x in arguments]
        declarations.append(_documented(entry, listed(f"LOOPWISE_EXPORT {start}", params, ")")))
        call = listed(
            f"  const auto results = {'EntryVjp' if is_vjp else 'Entry'}::call({{", arguments, "});"
        )
        definitions.append(f"{listed(start, params, ') {')}\n{call}\n  return {returned};\n}}")
        typed = ", ".join(f"Tensor {x}" for x in arguments)
        if len(arguments) > _MOST_FOR_AN_OPERATOR:
            typed = "Tensor[] arguments"
        schemas[entry.name] = c.string(
            f"{entry.name}({typed}) -> ({', '.join(['Tensor'] * count)})"
        )
    return {
        "torch.h": {"declarations": "\n\n".join(declarations)},
        "torch.cpp": {"definitions": "\n\n".join(definitions), **schemas},
    }


# For each: what the names of its files and its library end in, and the parts of its templates.
BINDINGS: dict[str, tuple[str, Callable[[str, Sequence[Entry]], dict[str, dict[str, str]]]]] = {
    "torch": ("torch", _for_torch),
    "numpy": ("numpy", _for_numpy),
    "none": ("c", _for_c),
}
