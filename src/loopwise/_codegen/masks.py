"""Masks that outlive a trip of a loop.

Where a CPU has no mask registers, LLVM packs a vector of booleans into narrow integers at the end
of each block, and unpacks it in the next. So there they are kept as wide as the values they select.
"""

from typing import NamedTuple

from loopwise._codegen.llvm_text import FunctionText, Register
from loopwise._codegen.work import Vectors


class Masks(NamedTuple):
    f: FunctionText
    vectors: Vectors
    width: int  # of the program's values, in bits

    @property
    def per_register(self) -> int:
        return self.vectors.bits // self.width

    def held(self, mask: Register) -> Register:
        if self.vectors.has_masks or not mask.lanes:
            return mask
        return self.f.convert("sext", mask, f"i{self.width}")

    def opaque(self, held: Register) -> Register:
        """Hide where it came from, or LLVM would narrow it again."""
        if held.element not in ("i32", "i64"):
            return held
        floats = self.f.convert("bitcast", held, "float" if self.width == 32 else "double")
        return self.f.convert("bitcast", self.f.intrinsic("arithmetic.fence", floats), held.element)

    def mask(self, held: Register) -> Register:
        return held if held.element == "i1" else self.f.compare("slt", held, 0)

    def registers(self, vector: Register) -> list[Register]:
        size = self.per_register
        if vector.lanes <= size:
            return [vector]
        starts = range(0, vector.lanes, size)
        return [self.f.shuffle(vector, vector, range(n, n + size)) for n in starts]

    def any(self, held: Register) -> Register:
        parts = [held] if held.element == "i1" else self.registers(held)
        while len(parts) > 1:
            parts = [self.f.binary("or", *parts[n : n + 2]) for n in range(0, len(parts), 2)]
        return self.f.any(self.mask(parts[0]))
