"""What the parts of one kernel's code share: constant arrays, slow paths and scratch."""

from collections.abc import Callable, Hashable

from loopwise._codegen.llvm_text import FunctionText, Register
from loopwise._codegen.scratch import Scratch, aligned
from loopwise._ir.graph import Constant


class Module:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.scratch, self.size_below = Scratch(), 0
        self._names: dict[Hashable, str] = {}

    def constant_array(self, constant: Constant) -> Register:
        if constant not in self._names:
            name = self._names[constant] = f"@table{len(self._names)}"
            data = constant.value.tobytes()
            text = "\\" + data.hex("\\")
            self.definitions.append(
                f'{name} = private constant [{len(data)} x i8] c"{text}", align 8'
            )
        return Register("ptr", self._names[constant])

    def function(self, key: Hashable, write: Callable[[str], FunctionText]) -> str:
        """Define one under a fresh name, unless that has been done."""
        if key not in self._names:
            name = f"rare{len(self._names)}"
            self._names[key] = f"@{name}"
            self.definitions.append(str(write(name)))
        return self._names[key]

    def reserve_below(self, size: int) -> int:
        """An offset before the start of the scratch, for memory that is never released."""
        self.size_below += aligned(size)
        return -self.size_below
