"""The peers' side of comm.py: `mpi` or `gloo`, and then BYTES:CALLS for each size."""

import atexit
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

Call = Callable[[], object]


def open_mpi() -> tuple[int, Callable[[int], Call]]:
    import numpy
    from mpi4py import MPI

    def prepare(elements: int) -> Call:
        values = [numpy.zeros(elements, numpy.float32), MPI.FLOAT]
        return partial(MPI.COMM_WORLD.Allreduce, MPI.IN_PLACE, values)

    return MPI.COMM_WORLD.rank, prepare


def gloo() -> tuple[int, Callable[[int], Call]]:
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    atexit.register(distributed.destroy_process_group)
    return distributed.get_rank(), lambda count: partial(distributed.all_reduce, torch.zeros(count))


def median_seconds(call: Call, calls: int) -> float:
    seconds = []
    for _ in range(calls // 4 + calls):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-calls:])


def main() -> None:
    rank, prepare = {"mpi": open_mpi, "gloo": gloo}[sys.argv[1]]()
    for size in sys.argv[2:]:
        count, calls = map(int, size.split(":"))
        seconds = median_seconds(prepare(count // 4), calls)
        if rank == 0:
            print(seconds, flush=True)


if __name__ == "__main__":
    main()
