"""A kernel's optimised graph as bytes, for another process. They say nothing of any CPU."""

import dataclasses
import functools
import hashlib
import io
import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from loopwise._backends.kernel import Kernel, Label, Variant
from loopwise._backends.native import cache, target
from loopwise._errors import Location, LoopwiseError
from loopwise._ir.graph import Region, Undefined, Var
from loopwise._ir.ops.primitive import PRIMITIVES, Primitive
from loopwise._ir.ops.structured import Failure
from loopwise._ir.printer import format_program
from loopwise._ir.types import STORED
from loopwise._locks import COMPILING
from loopwise._options import Options
from loopwise._trace.builder import Block

_MOST_KEPT = 256
_received: dict[str, Variant] = {}


class Parcel(NamedTuple):
    """Only built-in types, so that a scheduler passes it on without looking inside."""

    token: str  # equal for parcels that give the same results and the same errors
    version: str
    graph: bytes
    reports: bytes  # what its errors say


def pack(variant: Variant) -> Parcel:
    kernel = variant.kernel
    graph, digest = kernel.once(("parcel", variant), lambda: _packed_graph(variant))
    # A message may show an object from outside, which can have changed since the last call.
    failures = [(each.location, _packed_exception(each.exception)) for each in variant.failures]
    labels = [(name, position, str(value)) for name, position, value in kernel.labels]
    options = kernel.options._replace(threads=1)
    identity = digest, kernel.name, options.key(), labels, failures
    token = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    reports = pickle.dumps((kernel.name, options, kernel.labels, failures))
    return Parcel(token, cache.source_digest(), graph, reports)


def unpack(parcel: Parcel) -> Variant:
    """Once for each process, whose CPU it is then compiled for."""
    if (variant := _received.get(parcel.token)) is None:
        if parcel.version != cache.source_digest():
            raise LoopwiseError(
                "this worker's loopwise differs from the one that made the task; "
                "install the same version on the client and on every worker"
            )
        with COMPILING:
            if (variant := _received.get(parcel.token)) is None:
                variant = _unpacked(parcel.graph, *pickle.loads(parcel.reports))
                if len(_received) >= _MOST_KEPT:
                    del _received[next(iter(_received))]
                _received[parcel.token] = variant
    return variant


def _packed_graph(variant: Variant) -> tuple[bytes, str]:
    """The bytes, and a digest that is the same for any graph that prints alike."""
    roles = variant.order, variant.batched_count, variant.summed, variant.kernel.summed_to
    _GraphPickler(file := io.BytesIO(), variant.failures).dump((variant.program, *roles))
    text = f"{roles}\n{format_program(variant.program)}"
    return file.getvalue(), hashlib.sha256(text.encode()).hexdigest()


def _unpacked(
    graph: bytes,
    name: str,
    options: Options,
    labels: tuple[Label, ...],
    reports: Sequence[tuple[Location, bytes]],
) -> Variant:
    failures = [Failure(at, functools.partial(_exception, packed)) for at, packed in reports]
    program, order, count, summed, summed_to = _GraphUnpickler(io.BytesIO(graph), failures).load()
    (node,) = program.nodes
    places = [order.index(position) for position in range(len(order))]
    body: Region = dataclasses.replace(node.body, params=[node.body.params[n] for n in places])
    shared = tuple(n >= count for n in places)
    kernel = Kernel(name, body, options, target.current(), labels, shared, summed_to)
    return Variant(kernel, program, order, count, summed)


class _GraphPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, failures: Sequence[Failure]) -> None:
        super().__init__(file)
        self._numbers = {failure: number for number, failure in enumerate(failures)}

    def persistent_id(self, value: object) -> int | None:
        return self._numbers[value] if isinstance(value, Failure) else None

    def reducer_override(self, value: object) -> Any:
        """What passes compare by identity must arrive as the process's own."""
        if isinstance(value, Primitive):
            return _primitive, (value.name,)
        if isinstance(value, np.dtype) and value in STORED:
            return np.dtype, (value.name,)
        if isinstance(value, Undefined):  # which takes no memory, whatever its shape
            return Undefined.of, (value.type,)
        return NotImplemented


class _GraphUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, failures: Sequence[Failure]) -> None:
        super().__init__(file)
        self._failures = failures

    def persistent_load(self, number: int) -> Failure:
        return self._failures[number]


def _primitive(name: str) -> Primitive:
    return PRIMITIVES[name]


class _ExceptionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """A message's traced values only mark places for the evidence; the trace stays behind."""
        if isinstance(value, Block | Var):
            return type(None), ()
        if isinstance(value, BaseException):  # its `__init__` may take other arguments
            return _blank, (type(value), value.args), vars(value)
        return super().reducer_override(value)


def _blank(cls: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = cls.__new__(cls, *args)
    error.args = args
    return error


def _packed_exception(exception: Callable[..., BaseException]) -> bytes:
    """One that cannot travel must not stop a run in which no element fails."""
    try:
        _ExceptionPickler(file := io.BytesIO()).dump(exception)
    except Exception as problem:
        # Nothing tells two such exceptions apart, so no other task may share this one's name.
        return pickle.dumps(functools.partial(_undelivered, repr(problem), uuid.uuid4()))
    return file.getvalue()


def _exception(packed: bytes, *evidence: Any) -> BaseException:
    """Unpickled only now, so that a worker needs the user's modules for nothing else."""
    try:
        exception: Callable[..., BaseException] = pickle.loads(packed)
    except Exception as problem:
        return _undelivered(repr(problem))
    return exception(*evidence)


def _undelivered(problem: str, *ignored: object) -> BaseException:
    return LoopwiseError(f"an element raised an exception that cannot reach a worker: {problem}")
