"""One compiled form of a map: for certain strides of its cores, and a certain number of lanes."""

import ctypes
import functools
import weakref
from collections.abc import Callable

from loopwise._backends.native import blas, cache, llvm
from loopwise._backends.native.target import Target
from loopwise._codegen import body, work
from loopwise._codegen.lowering import LoopProgram, loop_program
from loopwise._codegen.lowering.tiles import tiled
from loopwise._codegen.memory import Allocate
from loopwise._codegen.runtime import runtime_text
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Map, failures
from loopwise._ir.printer import format_program
from loopwise._ir.types import DType, Shape
from loopwise._locks import COMPILING

_LARGE = 1024  # bytes, from which an element is likely to be worth code of its own
_MOST_BLOCKS = 64
_FREE_TOTALS = 2**19  # bytes, which take no time to speak of
_MOST_TOTALS = 2**25  # bytes, beyond which there are only two blocks

# Small enough to share uneven work out, and large enough that claiming one costs nothing.
_CHUNKS = 256
_LARGEST_CHUNK = 8192

_LOADED: weakref.WeakValueDictionary[str, llvm.Library] = weakref.WeakValueDictionary()


def load(
    name: str, key: str, text: Callable[[], str], target: Target, *symbols: str
) -> llvm.Library:
    key = f"{target}\n{key}"
    with COMPILING:
        if (library := _LOADED.get(key)) is None:
            code = cache.cached(name, key, lambda: llvm.object_code(text(), target))
            library = _LOADED[key] = llvm.Library(code, *symbols)
    return library


@functools.cache
def runtime(target: Target) -> tuple[Callable[[int, int], int], llvm.Library]:
    library = load("the runtime", "runtime", lambda: runtime_text(target.triple), target, "work")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    return signature(library.address), library


class Lowered:
    """A map's loop program, and the choice of where its lanes go."""

    def __init__(self, name: str, node: Map, target: Target, strides: tuple[Shape, ...]) -> None:
        self.name, self.node, self.target, self.strides = name, node, target, strides
        multiplies = any(
            isinstance(each, Apply) and each.primitive is arrays.matmul for each in node.body.walk()
        )
        self.matmul_loops: dict[DType, int] = blas.matmul_loops() if multiplies else {}
        self.program: LoopProgram = loop_program(node, strides, has_blas=bool(self.matmul_loops))
        self.vectors = work.Vectors(target.vector_bits, target.registers)

        # Lanes and blocks decide the order of a sum, which strides must not change.
        program = self.program
        if node.summed and strides:
            program = loop_program(node, (), has_blas=bool(self.matmul_loops))
        self.estimate = work.work(program.body.nodes, usual_trips=1)
        operands = [*program.batched, *(result.type for result in program.body.results)]
        self.lanes = 0
        if program.batched and not work.wants_lanes_inside(program.body):
            self.lanes = work.lane_count(program.body, [x.dtype for x in operands], self.vectors)
        sizes = [type.bytes for type in (*program.batched, *program.cores)]
        sizes += [each.size for each in program.body.walk() if isinstance(each, Allocate)]
        self._is_large = max(sizes, default=0) > _LARGE
        self._codes: dict[int, Code] = {}

    def lanes_for(self, size: int) -> int:
        """None, for so few large elements that most lanes would be idle."""
        return 0 if self._is_large and size <= max(self.lanes // 4, 1) else self.lanes

    def text(self, lanes: int) -> str:
        program = tiled(self.program) if lanes else self.program
        return body.body_text(program, failures(self.node.body), lanes, self.vectors)

    def code(self, size: int) -> "Code":
        if (lanes := self.lanes_for(size)) not in self._codes:
            self._codes[lanes] = Code(self, lanes)
        return self._codes[lanes]


class Code:
    def __init__(self, lowered: Lowered, lanes: int) -> None:
        node, estimate = lowered.node, lowered.estimate
        choices = lanes, node.is_batched, node.summed, lowered.strides, bool(lowered.matmul_loops)
        key = f"{choices}\n{format_program(node.body)}"
        text = functools.partial(lowered.text, lanes)
        self.library = load(lowered.name, key, text, lowered.target, *body.SYMBOLS)
        needs = (ctypes.c_int64 * 2).from_address(self.library.addresses["needs"])
        self.scratch_size: int = needs[0]
        self.totals_size: int = needs[1]
        self.lanes, self.has_sums = max(lanes, 1), bool(node.summed)
        self.matmul_loops = lowered.matmul_loops
        independent = estimate.independent // (1 if lanes else 8)
        # The least that a vector is likely to burn.
        self.fuel = estimate.serial + independent + len(node.inputs) + len(node.outputs)
        self.tally = (ctypes.c_int64 * 2)(min(self.fuel, 2**50), self.lanes)  # as in `abi.Tally`

    def chunk(self, size: int) -> int:
        """The elements that a worker claims at a time, which only the sizes decide."""
        if not self.has_sums:
            return min(size // (_CHUNKS * self.lanes) * self.lanes + self.lanes, _LARGEST_CHUNK)
        vectors, room = -(-size // self.lanes), max(self.totals_size, 1)
        # Clearing and adding up a block's totals should take less time than its elements do.
        worthwhile = max(vectors * self.fuel, _FREE_TOTALS) // room + 1
        blocks = min(worthwhile, max(_MOST_TOTALS // room, 2), _MOST_BLOCKS)
        return -(-vectors // blocks) * self.lanes
