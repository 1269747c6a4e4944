"""The calling convention of native kernels. Everything in it is a 64-bit word.

`kernel(context, begin, end, worker)` computes the elements from `begin` to `end`, counted in C
order, and returns how far it got. It never calls Python, so any thread may run any range.
`work(context, worker)` finishes the worker's own range, then claims chunks until none is left.
It returns whether it stopped for lack of fuel.
"""

from enum import IntEnum

FOREVER = 2**63 - 1
TILE = 512  # the elements that are handed to a kernel's body at a time
MAX_RANK = 64  # NumPy's own


class Context(IntEnum):
    """What all workers share. Words that they write are in cache lines of their own."""

    NEXT = 0  # the first element that no worker has claimed
    LIMIT = 8  # elements above this are cancelled; -1 cancels them all
    LOCK = 9  # guards the error record: the next two words and the evidence
    FAILED = 10  # the lowest element known to have failed, or FOREVER
    FAILURE = 11  # the number of its failure
    BODY = 16  # the address of the compiled body
    SIZE = 17
    CHUNK = 18
    LANES = 19
    RANK = 20
    INPUT_COUNT = 21
    OPERAND_COUNT = 22  # inputs, then outputs
    EVIDENCE_COUNT = 23
    EVIDENCE_AT = 24  # these three give the positions of parts of variable length
    SHAPE_AT = 25
    OPERANDS_AT = 26
    SHARED = 27  # from here: for each shared input, its address and then its strides in bytes


class Operand(IntEnum):
    """A batched input or output."""

    ADDRESS = 0
    ITEM_SIZE = 1
    IS_DIRECT = 2  # contiguous and in native byte order, so that it needs no staging
    IS_SWAPPED = 3
    STRIDES = 4  # from here: one for each dimension, in bytes


class Worker(IntEnum):
    """What belongs to one thread."""

    FUEL = 0  # the work it may do before it must return, in `Primitive.cost` for each vector
    BEGIN = 1  # the range it has claimed and not finished
    END = 2
    FAILED = 3  # where the body has just stopped for a failure, or FOREVER
    FAILURE = 4
    EVIDENCE = 5  # from here: the check's evidence, each value in the first bytes of a word
