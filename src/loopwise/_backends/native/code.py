"""One compiled form of a map: for certain strides of its cores, and a certain number of lanes."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopwise._backends.native import cache, gufuncs, llvm
from loopwise._backends.native.target import Target
from loopwise._codegen import body, work
from loopwise._codegen.abi import FOREVER, TILE, Bodies
from loopwise._codegen.compaction import CompactedBody
from loopwise._codegen.latency import vectors_in_flight, wants_one_vector
from loopwise._codegen.lowering import LoopProgram, expand, loop_program
from loopwise._codegen.lowering.tiles import tiled
from loopwise._codegen.memory import Allocate
from loopwise._codegen.runtime import runtime_text
from loopwise._codegen.stages import Cuts
from loopwise._codegen.uniformity import varying_values
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Map, failures
from loopwise._ir.printer import format_program
from loopwise._ir.types import Shape
from loopwise._locks import COMPILING
from loopwise._transforms.routines import has_routines

_LARGE = 1024  # bytes, from which an element is likely to be worth code of its own
_MOST_BLOCKS = 64
_FREE_TOTALS = 2**19  # bytes, which take no time to speak of
_MOST_TOTALS = 2**25  # bytes, beyond which there are only two blocks

# Small enough to share uneven work out, and large enough that claiming one costs nothing.
_CHUNKS = 256
_LARGEST_CHUNK = 8192
_FEWEST_CHUNKS = 8 * (os.cpu_count() or 1)  # until then they fill a tile, which compacting needs

# Compiling more bodies takes about as long as burning this much fuel, and this much for each node.
_COMPILING, _COMPILING_A_NODE = 2**26, 2**20
_QUICKLY_COMPILED = 1000  # nodes; nothing interrupts LLVM
_MOST_EXTRA_SCRATCH = 2**20  # bytes, which are allocated for each tile

_LOADED: weakref.WeakValueDictionary[str, llvm.Library] = weakref.WeakValueDictionary()


def load(
    name: str,
    key: str,
    text: Callable[[], str],
    target: Target,
    *symbols: str,
    is_hasty: bool = False,
) -> llvm.Library:
    key = f"{target} {is_hasty}\n{key}"
    with COMPILING:
        if (library := _LOADED.get(key)) is None:
            code = cache.cached(
                name, key, lambda: llvm.object_code(text(), target, is_hasty=is_hasty)
            )
            library = _LOADED[key] = llvm.Library(code, *symbols)
    return library


@functools.cache
def runtime(target: Target, *, is_hasty: bool = False) -> llvm.Library:
    text, plain = functools.partial(runtime_text, target.triple), target._replace(strategy=None)
    return load("the runtime", "runtime", text, plain, "work", is_hasty=is_hasty)


class Extras(NamedTuple):
    """The bodies that may be better than the first."""

    lanes: int
    kinds: tuple[Bodies, ...]
    overhead: int  # of compacting


class Lowered:
    """A map's loop program, and the choice of where its lanes go."""

    def __init__(self, name: str, node: Map, target: Target, strides: tuple[Shape, ...]) -> None:
        if has_routines(node.body):
            from loopwise._backends.native.lapack import with_lapack

            node = with_lapack(node)  # whose text, in the cache's key, shows what was usable
        self.name, self.node, self.target, self.strides = name, node, target, strides
        multiplies = any(
            isinstance(each, Apply) and each.primitive is arrays.matmul for each in node.body.walk()
        )
        self.has_blas = multiplies and all(gufuncs.is_usable("matmul", char) for char in "fd")
        self.program: LoopProgram = loop_program(node, strides, has_blas=self.has_blas)
        self.vectors = work.Vectors(
            target.vector_bits, target.registers, target.can_permute, target.divider_bits
        )

        # Lanes and blocks decide the order of a sum, which strides must not change.
        program = self.program
        if node.summed and strides:
            program = loop_program(node, (), has_blas=self.has_blas)
        self.estimate = work.work(program.body.nodes, usual_trips=1)
        types = [*program.batched, *(result.type for result in program.body.results)]
        self._operands = [type.dtype for type in types]
        self.lanes = 0
        if program.batched and not work.wants_lanes_inside(program.body):
            in_flight = (
                1 if not node.summed and wants_one_vector(program.body, self.vectors) else None
            )
            self.lanes = work.lane_count(program.body, self._operands, self.vectors, in_flight)
        self._extras: Extras | None = None
        if target.strategy and self.lanes and not node.summed:
            self.lanes = self._forced_lanes(target.strategy)
        sizes = [type.bytes for type in (*program.batched, *program.cores)]
        sizes += [each.size for each in program.body.walk() if isinstance(each, Allocate)]
        self._is_large = max(sizes, default=0) > _LARGE
        self._codes: dict[int, Code] = {}

    def lanes_for(self, size: int) -> int:
        """None, for so few large elements that most lanes would be idle."""
        return 0 if self._is_large and size <= max(self.lanes // 4, 1) else self.lanes

    def _forced_lanes(self, strategy: str) -> int:
        if strategy == "masked":
            return work.lane_count(self.program.body, self._operands, self.vectors, in_flight=1)
        return self.extras.lanes

    @property
    def extras(self) -> Extras:
        self._extras = self._extras or self._find_extras()
        return self._extras

    def _find_extras(self) -> Extras:
        """None for sums, whose order the lanes decide."""
        if not self.lanes or self.node.summed:
            return Extras(self.lanes, (), 0)
        program = tiled(self.program)
        region = expand(program.body)
        batched, _, cores, _ = program.split(region.params)
        cuts = Cuts(region, varying_values(region, [*batched, *cores]))
        in_flight = vectors_in_flight(region, self.vectors, may_idle=cuts.leaves_lanes_idle(region))
        lanes = work.lane_count(self.program.body, self._operands, self.vectors, in_flight)
        scratch = sum(each.size for each in region.walk() if isinstance(each, Allocate))
        if scratch * max(lanes, self.lanes) > _MOST_EXTRA_SCRATCH:
            return Extras(self.lanes, (), 0)
        kinds = [Bodies.INTERLEAVED] * (lanes > self.lanes) + [Bodies.COMPACTED] * cuts.is_possible
        return Extras(max(lanes, self.lanes), tuple(kinds), cuts.overhead)

    def text(self, lanes: int, kind: Bodies) -> str:
        write = CompactedBody if kind is Bodies.COMPACTED else body.Body
        program, is_extra = tiled(self.program) if lanes else self.program, kind != Bodies.MASKED
        return write(program, failures(self.node.body), lanes, self.vectors, is_extra=is_extra).text

    def load(self, lanes: int, kind: Bodies) -> llvm.Library:
        node = self.node
        choices = lanes, kind.name, node.is_batched, node.summed, self.strides, self.has_blas
        key = f"{choices}\n{format_program(node.body)}"
        target = self.target._replace(strategy=None)
        return load(self.name, key, lambda: self.text(lanes, kind), target, *body.SYMBOLS)

    def code(self, size: int) -> "Code":
        if (lanes := self.lanes_for(size)) not in self._codes:
            self._codes.setdefault(lanes, Code(self, lanes))
        self._codes[lanes].improve(size)
        return self._codes[lanes]

    def _latest(self) -> tuple[int, Bodies]:
        code = self._codes.get(self.lanes)
        kind = Bodies(code.bodies[Bodies.LAST]) if code else Bodies.MASKED
        if self.target.strategy == "compacted" and Bodies.COMPACTED in self.extras.kinds:
            kind = Bodies.COMPACTED
        return self.lanes if kind is Bodies.MASKED else self.extras.lanes, kind

    def listing(self) -> str:
        return self.text(*self._latest())

    def describe(self) -> dict[str, str]:
        lanes, kind = self._latest()
        facts = {"lanes": str(lanes or "across the loops inside each element")}
        single = lanes and work.lane_count(self.program.body, self._operands, self.vectors, 1)
        if kind is Bodies.COMPACTED:
            facts["strategy"] = "compacted: each loop and costly arm gets the elements that need it"
        elif lanes > single:
            facts["strategy"] = f"interleaved: {lanes // single} masked vectors at a time"
        else:
            facts["strategy"] = "masked: one vector at a time"
        if (code := self._codes.get(self.lanes)) and (spent := code.bodies[Bodies.SPENT]):
            share = min(code.bodies[Bodies.USEFUL] / spent, 1)
            facts["occupancy"] = f"{share:.0%} of masked lanes were busy in the latest sample"
        return facts


class Code:
    def __init__(self, lowered: Lowered, lanes: int) -> None:
        node, estimate = lowered.node, lowered.estimate
        self.library = lowered.load(lanes, Bodies.MASKED)
        needs = (ctypes.c_int64 * 2).from_address(self.library.addresses["needs"])
        self.scratch_size: int = needs[0]
        self.totals_size: int = needs[1]
        self.lanes, self.has_sums = max(lanes, 1), bool(node.summed)
        independent = estimate.independent // (1 if lanes else 8)
        # The least that a vector is likely to burn.
        self.fuel = estimate.serial + independent + len(node.inputs) + len(node.outputs)
        self.tally = (ctypes.c_int64 * 2)(min(self.fuel, 2**50), self.lanes)  # as in `abi.Tally`

        self.bodies = bodies = (ctypes.c_int64 * len(Bodies))()
        self.address = ctypes.addressof(bodies)
        self._lowered, self._libraries = lowered, list[llvm.Library]()
        self._size = sum(map(work.node_size, lowered.program.body.walk()))
        self.while_waiting = self._while_waiting  # native code holds its address
        bodies[Bodies.MASKED], bodies[Bodies.LANES] = self.library.address, self.lanes
        bodies[Bodies.PATIENCE] = FOREVER
        if lanes and not lowered.target.strategy:
            bodies[Bodies.PATIENCE] = _COMPILING + _COMPILING_A_NODE * self._size
        elif lanes and lowered.target.strategy == "compacted":
            self._add([kind for kind in lowered.extras.kinds if kind is Bodies.COMPACTED], -1)

    def improve(self, size: int) -> None:
        """Compile more bodies, if the work so far and that of `size` elements would repay it."""
        if self.bodies[Bodies.PATIENCE] < min(size // self.lanes * self.fuel, FOREVER // 2):
            with COMPILING:
                if self.bodies[Bodies.PATIENCE] < FOREVER // 2:
                    self._add(self._lowered.extras.kinds, self._lowered.extras.overhead)
                    self.bodies[Bodies.PATIENCE] = FOREVER

    def _while_waiting(self) -> None:
        if self._size <= _QUICKLY_COMPILED:
            self.improve(0)

    def _add(self, kinds: Sequence[Bodies], overhead: int) -> None:
        """Workers may be reading the table, so each address comes after what describes it."""
        bodies, lanes = self.bodies, self._lowered.extras.lanes
        bodies[Bodies.LANES], bodies[Bodies.OVERHEAD] = lanes, overhead
        for kind in kinds:
            self._libraries.append(library := self._lowered.load(lanes, kind))
            bodies[kind] = library.address
            if kind is Bodies.INTERLEAVED:
                bodies[Bodies.LAST] = kind

    def chunk(self, size: int) -> int:
        """The elements that a worker claims at a time, which only the sizes decide."""
        if not self.has_sums:
            usual = max(size // _CHUNKS, min(size // _FEWEST_CHUNKS, TILE), self.lanes)
            return min(1 << usual.bit_length() - 1, _LARGEST_CHUNK)
        vectors, room = -(-size // self.lanes), max(self.totals_size, 1)
        # Clearing and adding up a block's totals should take less time than its elements do.
        worthwhile = max(vectors * self.fuel, _FREE_TOTALS) // room + 1
        blocks = min(worthwhile, max(_MOST_TOTALS // room, 2), _MOST_BLOCKS)
        return -(-vectors // blocks) * self.lanes
