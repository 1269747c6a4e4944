"""Turns LLVM's text into machine code, and loads it."""

import functools
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from loopwise._backends.native.target import Target, host

# LLVM's newer linker keeps a library's sections together, so code can reach constants by short
# offsets. Its support for Windows is incomplete.
_LINKS_COMPACTLY = sys.platform != "win32"
_LIBRARY_NUMBERS = itertools.count()


@functools.cache
def _machine(target: Target, effort: int = 2) -> Any:
    if target.triple == host().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=effort,
        reloc="pic" if _LINKS_COMPACTLY else "default",
        codemodel="small" if _LINKS_COMPACTLY else "jitdefault",
    )


def optimised(text: str, target: Target, *, is_hasty: bool = False) -> Any:
    """The graph passes have already inlined and vectorised, so a short pipeline is enough."""
    machine = _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    if is_hasty:
        return module
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return module


def object_code(text: str, target: Target, *, is_hasty: bool = False) -> bytes:
    """Hasty code is slower, and takes a fifth of the time to compile."""
    machine = _machine(target, 0) if is_hasty else _machine(target)
    return bytes(machine.emit_object(optimised(text, target, is_hasty=is_hasty)))


def assembly(text: str, target: Target) -> str:
    return str(_machine(target).emit_assembly(optimised(text, target)))


@functools.cache
def _jit() -> Any:
    _machine(host())
    return llvm.create_lljit_compiler(use_jit_link=_LINKS_COMPACTLY)


class Library:
    """Loaded machine code, which stays in memory for as long as this does."""

    def __init__(self, code: bytes, *symbols: str, imports: Mapping[str, int] = {}) -> None:
        # The process supplies the C library's `fma` or `floor` where a CPU has no instruction.
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        name = f"loopwise{next(_LIBRARY_NUMBERS)}"
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._tracker = builder.link(_jit(), name)
        self.addresses: dict[str, int] = {symbol: self._tracker[symbol] for symbol in symbols}
        self.address = self.addresses[symbols[0]]
