"""Vectors of booleans, for a CPU that has no mask registers.

There LLVM packs them into narrow integers wherever they are combined or leave a block, and unpacks
them to select. So each has a *twin* as wide as the values that it selects, which does those jobs.
"""

from loopwise._codegen.llvm_text import FunctionText, Operand, Register, Slot
from loopwise._codegen.work import Vectors

_FLOATS = {32: "float", 64: "double"}


class VectorText(FunctionText):
    """A public function, whose widest values have `width` bits."""

    def __init__(self, result: str, name: str, *types: str, vectors: Vectors, width: int) -> None:
        super().__init__(result, name, *types, is_public=True)
        self.vectors, self.width, self.per_register = vectors, width, vectors.bits // width
        self._has_twins = not vectors.has_masks and width in _FLOATS
        self._twins: dict[Register, Register] = {}

    def _is_mask(self, a: Register | Slot) -> bool:
        return self._has_twins and a.element == "i1" and a.lanes > 0

    def widened(self, mask: Register) -> Register:
        """With all the bits of a lane set if it is on."""
        if mask in self._twins:
            return self._twins[mask]
        wide = self.convert("sext", mask, f"i{self.width}")
        if not self._has_twins or not mask.name.startswith("%"):
            return wide
        # The fence hides where it came from, or LLVM would narrow it again.
        fenced = self.intrinsic(
            "arithmetic.fence", self.convert("bitcast", wide, _FLOATS[self.width])
        )
        return self.convert("bitcast", fenced, wide.element)

    def _narrowed(self, twin: Register) -> Register:
        mask = super().compare("slt", twin, 0)
        self._twins[mask] = twin
        return mask

    def registers(self, vector: Register) -> list[Register]:
        if vector.lanes <= (size := self.per_register):
            return [vector]
        starts = range(0, vector.lanes, size)
        return [self.shuffle(vector, vector, range(n, n + size)) for n in starts]

    def compare(self, predicate: str, a: Register, b: Operand) -> Register:
        if self._is_mask(mask := super().compare(predicate, a, b)):
            self._twins[mask] = self.widened(mask)
        return mask

    def binary(self, opcode: str, a: Register, b: Operand) -> Register:
        if not self._is_mask(a) or opcode not in ("and", "or", "xor"):
            return super().binary(opcode, a, b)
        other = self.widened(b) if isinstance(b, Register) else -(b & 1)
        return self._narrowed(super().binary(opcode, self.widened(a), other))

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        if not self._is_mask(a):
            return super().select(condition, a, b)
        return self._narrowed(super().select(condition, self.widened(a), self.widened(b)))

    def spread(self, a: Register, lanes: int) -> Register:
        if a.lanes or not a.name.startswith("%") or not self._is_mask(a._replace(lanes=lanes)):
            return super().spread(a, lanes)
        return self._narrowed(super().spread(self.convert("sext", a, f"i{self.width}"), lanes))

    def any(self, mask: Register) -> Register:
        if not self._is_mask(mask) or mask.lanes <= self.per_register:
            return super().any(mask)
        parts = self.registers(self.widened(mask))
        while len(parts) > 1:
            parts = [self.binary("or", *parts[n : n + 2]) for n in range(0, len(parts), 2)]
        return super().any(self._narrowed(parts[0]))

    def part(self, mask: Register, lanes: range) -> Register:
        if not self._is_mask(mask):
            return self.shuffle(mask, mask, lanes)
        return self._narrowed(self.shuffle(twin := self.widened(mask), twin, lanes))

    def slot(self, initial: Register) -> Slot:
        if not self._is_mask(initial):
            return super().slot(initial)
        return super().slot(self.widened(initial))._replace(element="i1")

    def get(self, slot: Slot) -> Register:
        if not self._is_mask(slot):
            return super().get(slot)
        return self._narrowed(super().get(slot._replace(element=f"i{self.width}")))

    def set(self, slot: Slot, value: Register) -> None:
        super().set(
            slot, self.widened(self.spread(value, slot.lanes)) if self._is_mask(slot) else value
        )
