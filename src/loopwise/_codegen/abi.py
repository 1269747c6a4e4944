"""The calling convention of native kernels. Everything in it is a 64-bit word.

`kernel(context, begin, end, worker)` computes the elements from `begin` to `end`, counted in C
order, and returns how far it got. It never calls Python, so any thread may run any range.
`work(context, worker)` finishes the worker's own range, then claims chunks until none is left:
from its own share first, so that threads do not fault in the same pages, and then from the others.
It returns whether it stopped for lack of fuel.

If a kernel has sums, each chunk is a *block* with totals of its own. A block is begun afresh or not
at all, and whichever worker finishes the last one adds them up.
"""

from enum import IntEnum

FOREVER = 2**63 - 1
NO_MEMORY = -1  # in place of the element that failed
TILE = 512  # the elements that are handed to a kernel's body at a time
MAX_RANK = 64  # NumPy's own


class Context(IntEnum):
    """What all workers share."""

    LIMIT = 0  # elements above this are cancelled; -1 cancels them all
    LOCK = 1  # guards the error record: the next two words and the evidence
    FAILED = 2  # the lowest element known to have failed, or FOREVER
    FAILURE = 3  # the number of its failure
    BODIES = 4  # their address
    SHARES = 5  # their address
    SHARE_COUNT = 6
    CHUNK = 7
    LANES = 8
    RANK = 9
    INPUT_COUNT = 10  # with the outputs that are cores, whose addresses are read
    OPERAND_COUNT = 11  # those, and then the outputs that are scalars
    EVIDENCE_COUNT = 12
    EVIDENCE_AT = 13  # these three give the positions of parts of variable length
    SHAPE_AT = 14
    OPERANDS_AT = 15
    SCRATCH_SIZE = 16  # in bytes, for each worker
    TOTALS = 17  # their address
    TOTALS_SIZE = 18  # in bytes, for each block
    BLOCKS = 19  # 0 if there are no sums
    BLOCKS_DONE = 20
    COMBINE = 21  # the address of the code that adds them up
    GUFUNCS = 22  # the address of a table with that of each one's inner loop
    SHARED = 23  # from here: the address of each shared input, and then of each summed output


# Those of NumPy's that a kernel may call, by name and dtype, with their signatures.
GUFUNCS = {
    ("matmul", "f"): "(n,k),(k,m)->(n,m)",
    ("matmul", "d"): "(n,k),(k,m)->(n,m)",
    ("solve", "d"): "(m,m),(m,n)->(m,n)",
    ("det", "d"): "(m,m)->()",
    ("slogdet", "d"): "(m,m)->(),()",
    ("cholesky_lo", "d"): "(m,m)->(m,m)",
    ("qr_r_raw", "d"): "(m,n)->(p)",
    ("qr_reduced", "d"): "(m,n),(k)->(m,k)",
    ("qr_complete", "d"): "(m,n),(n)->(m,m)",
    ("eigh_lo", "d"): "(m,m)->(m),(m,m)",
    ("eigvalsh_lo", "d"): "(m,m)->(m)",
    ("svd", "d"): "(m,n)->(p)",
    ("svd_s", "d"): "(m,n)->(m,p),(p),(p,n)",
    ("svd_f", "d"): "(m,n)->(m,m),(p),(n,n)",
}


class Bodies(IntEnum):
    """The ways to run one kernel. This table outlives calls, and gains bodies even during one."""

    MASKED = 0  # the address of the body that is always there
    INTERLEAVED = 1  # or 0, while there is none
    COMPACTED = 2
    LANES = 3  # the most that one of those two has
    OVERHEAD = 4  # the price of compacting, for each element; negative to compact regardless
    PATIENCE = 5  # the fuel to burn before more bodies are worth compiling
    USEFUL = 6  # as a worker last measured them
    SPENT = 7
    LAST = 8  # which of the bodies it then chose


class Share(IntEnum):
    """A range of elements that workers claim chunks from."""

    NEXT = 0  # the first that is unclaimed
    END = 1
    WORDS = 16  # the distance between shares, which keeps them out of one cache line


class Operand(IntEnum):
    """A batched input or output."""

    ADDRESS = 0
    ITEM_SIZE = 1  # 0 for cores: their addresses are staged, and not their entries
    IS_DIRECT = 2  # contiguous and in native byte order, so that it needs no staging
    IS_SWAPPED = 3
    STRIDES = 4  # from here: one for each dimension, in bytes


class Worker(IntEnum):
    """What belongs to one thread."""

    FUEL = 0  # the work it may do before it must return, in `Primitive.cost` for each vector
    BEGIN = 1  # the range it has claimed and not finished
    END = 2
    HOME = 3  # the share that it starts with
    FAILED = 4  # where the body has just stopped for a failure, or FOREVER
    FAILURE = 5
    SCRATCH = 6  # its address
    TOTALS = 7  # the address of the current block's
    USEFUL = 8  # the work that masked bodies have done for lanes that needed it, and for all
    SPENT = 9
    CREDIT = 10  # how many more tiles to compact before measuring again
    STREAK = 11  # the credit that was last given; -1 once compacting has had to give up
    EVIDENCE = 12  # from here: the check's evidence, each value in the first bytes of a word


class Tally(IntEnum):
    """What the latest call of some code did, or an estimate before the first."""

    FUEL = 0
    ELEMENTS = 1
