"""An fp32 all-reduce beside Open MPI's and Gloo's, over shared memory and over loopback TCP."""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

SIZES = [1024 * 4**power for power in range(9)]
PEER = ["-m", "peers.all_reduce"]


@dataclass
class Contender:
    name: str
    words: list[str]
    environment: dict[str, str]
    rounds: list[list[float]] = field(default_factory=list)

    def run(self) -> None:
        sizes = [f"{size}:{min(max(2**27 // size, 8), 400)}" for size in SIZES]
        settings = {"PYTHONPATH": str(Path(__file__).parent), "OMP_NUM_THREADS": "1"}
        environment = os.environ | settings | self.environment
        output = subprocess.check_output(self.words + sizes, env=environment, text=True)
        self.rounds.append([float(line) for line in output.split()])

    def medians(self) -> list[float]:
        return [statistics.median(times) for times in zip(*self.rounds, strict=True)]


def contenders_over(link: str, ranks: int) -> list[Contender]:
    """Open MPI runs on its own transport and on UCX. Gloo has only TCP."""
    ucx = {"UCX_TLS": f"self,{link}", "UCX_NET_DEVICES": "lo", "UCX_LOG_LEVEL": "error"}
    mpi = ["mpirun", "--allow-run-as-root", "--oversubscribe", f"-n={ranks}", sys.executable]
    mpi += [*PEER, "mpi"]
    own = {"pml": "ob1", "btl": f"self,{link}", "btl_tcp_if_include": "lo"}
    on_ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
    segments = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}  # As ours are.
    segments["UCX_RNDV_THRESH"] = "2M" if link == "tcp" else "auto"
    torchrun = ["torchrun", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]

    def mca(settings: dict[str, str]) -> dict[str, str]:
        return {f"OMPI_MCA_{name}": value for name, value in settings.items()}

    return [
        Contender("shardwright", ["all_reduce_bench", str(ranks)], ucx),
        Contender("open-mpi", mpi, mca(own)),
        Contender("open-mpi-ucx", mpi, mca(on_ucx) | ucx | segments),
        Contender("gloo", [*torchrun, *PEER, "gloo"], {"GLOO_SOCKET_IFNAME": "lo"}),
    ]


def report(title: str, contenders: list[Contender]) -> None:
    columns = [each.name for each in contenders] + ["over best MPI", "over Gloo"]
    print(f"{title + ', µs':20}" + "".join(f"{name:>15}" for name in columns))
    for size, *times in zip(SIZES, *(each.medians() for each in contenders), strict=True):
        ours, *mpi, gloo = times
        cells = "".join(f"{seconds * 1e6:15.1f}" for seconds in times)
        print(f"{size // 1024:>16} KiB{cells}{ours / min(mpi):15.2f}{ours / gloo:15.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=2)
    arguments = parser.parse_args()
    for title, link in (("shared memory", "sm"), ("TCP", "tcp")):
        contenders = contenders_over(link, arguments.ranks)
        for _ in range(arguments.rounds):
            for contender in contenders:
                contender.run()
        report(title, contenders)


if __name__ == "__main__":
    main()
