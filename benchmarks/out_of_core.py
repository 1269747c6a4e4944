"""More elements than memory holds, reduced on a Dask cluster of worker processes."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import loopwise as lw
from benchmarks import kernels, measure, memory, report

SIZE, CHUNK, IN_MEMORY_SIZE = 10**9, 8_000_000, 48_000_000
RANGES = 2 * math.pi, 0.95  # of the mean anomaly and the eccentricity
ROUNDS = 2
RATE_TARGET, MEMORY_TARGET_GB = 0.7, 1

kepler = lw.elementwise(kernels.kepler)


def run():
    report.paragraph("## Dask")
    if not memory.STATUS.exists():
        report.paragraph(f"Not measured: it needs Linux's {memory.STATUS}.")
        return
    seconds, gigabytes = measure.in_fresh_process(on_a_cluster, SIZE)
    ours = seconds / SIZE * 1e9
    plain, threaded = measure.in_fresh_process(in_memory, IN_MEMORY_SIZE)
    report.paragraph(
        f"Nanoseconds an element to draw kepler's inputs, solve, and take the mean: for {SIZE:,} "
        f"elements on {measure.cores()} worker processes, and for {IN_MEMORY_SIZE:,} in memory."
    )
    row = {
        "Dask": report.figure(ours),
        "In memory": report.figure(plain),
        "Dask's share of that rate": report.at_least(plain / ours, RATE_TARGET),
        "In memory, drawn on every core": report.figure(threaded),
        "Dask's share of that": report.at_least(threaded / ours, RATE_TARGET),
        "Peak GB of a worker": report.under(gigabytes, MEMORY_TARGET_GB),
    }
    report.table([row])


def lazy_inputs(size, chunk):
    import dask.array as da

    generator = da.random.default_rng(0)
    return [generator.random(size, chunks=chunk) * most for most in RANGES]


def check_mean(mean, size):
    """The root is symmetric about pi, and never further from it than that."""
    np.testing.assert_allclose(mean, math.pi, rtol=0, atol=5 * math.pi / math.sqrt(size))


def on_a_cluster(size):
    """The least seconds, from building the graph to its result; and any worker's peak GB."""
    from distributed import Client, LocalCluster

    def reduce():
        check_mean(kepler(*lazy_inputs(size, CHUNK)).mean().compute(), size)

    with (
        LocalCluster(
            host="127.0.0.1",
            n_workers=measure.cores(),
            threads_per_worker=1,
            memory_limit=0,  # so that nothing is spilled, and no worker is restarted
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        sample = lazy_inputs(2 * CHUNK * measure.cores(), CHUNK)  # this warms every worker up
        expected = kepler(*(each.compute() for each in sample)).mean()
        np.testing.assert_allclose(kepler(*sample).mean().compute(), expected, rtol=1e-13)
        seconds = min(measure.seconds_of(reduce) for _ in range(ROUNDS))
        return seconds, max(client.run(memory.status_bytes, "VmHWM").values()) / 1e9


def in_memory(size):
    """Nanoseconds an element, with the inputs drawn as NumPy does it, and on every core."""

    def plain():
        generator = np.random.default_rng(0)
        check_mean(kepler(*(generator.random(size) * most for most in RANGES)).mean(), size)

    def threaded():
        inputs = np.empty((len(RANGES), size))

        def draw(start):
            generator = np.random.default_rng(start)
            for part, most in zip(inputs[:, start : start + CHUNK], RANGES, strict=True):
                generator.random(out=part)
                part *= most

        with ThreadPoolExecutor(measure.cores()) as pool:
            list(pool.map(draw, range(0, size, CHUNK)))
        check_mean(kepler(*inputs).mean(), size)

    return list(measure.nanoseconds_each({"plain": plain, "threaded": threaded}, (), size).values())
