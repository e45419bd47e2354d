"""Training speed and memory on the reference workload, beside PyTorch on the same cores.

Contenders take turns, round after round, so that a noisy machine slows them all alike.
"""

import argparse
import json
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
BATCH, SEQUENCE_LENGTH, RANKS = 4, 512, 2

# With glibc's defaults PyTorch maps every large tensor afresh. These make it reuse its memory, in
# huge pages: the best that it can do without another allocator.
REUSE_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=64000000000"
    ":glibc.malloc.hugetlb=1"
}


@dataclass
class Contender:
    name: str
    flags: list[str]
    ranks: int = 1
    environment: dict[str, str] = field(default_factory=dict)
    step_seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)

    @property
    def ours(self) -> bool:
        return self.name.startswith("shardwright")

    def tokens_per_second(self) -> float:
        return BATCH * SEQUENCE_LENGTH / statistics.median(self.step_seconds)


@dataclass
class Workload:
    config: Path
    tokens: Path
    sequence_length: int
    steps: int


def all_contenders() -> list[Contender]:
    return [
        Contender("shardwright", ["--micro-batch", str(BATCH)]),
        Contender("pytorch-eager", []),
        Contender("pytorch-eager-reuse", [], 1, REUSE_MEMORY),
        Contender("pytorch-compile-reuse", ["--compile"], 1, REUSE_MEMORY),
        Contender("pytorch-ddp-reuse", ["--parallel", "data"], RANKS, REUSE_MEMORY),
        Contender("shardwright-tp", ["--tp", str(RANKS)], RANKS),
        Contender("pytorch-tp-reuse", ["--parallel", "tensor"], RANKS, REUSE_MEMORY),
    ]


def commands(contender: Contender, work: Workload, out: Path) -> list[list[str]]:
    shared = {
        "--out": out,
        "--seq-len": work.sequence_length,
        "--steps": work.steps,
        "--threads": len(os.sched_getaffinity(0)) // contender.ranks,
    }
    flags = [str(word) for pair in shared.items() for word in pair] + contender.flags
    if contender.ours:
        inputs = ["--model", str(work.config), "--data", str(work.tokens)]
        return [["shardwright", "train", *inputs, f"--global-batch={BATCH}", "--clip=0", *flags]]
    peer = [sys.executable, str(HERE / "peers/pytorch_train.py"), "--config", str(work.config)]
    return [
        [*peer, f"--batch={BATCH}", f"--ranks={contender.ranks}", f"--rank={rank}", *flags]
        for rank in range(contender.ranks)
    ]


def run(contender: Contender, work: Workload) -> tuple[list[float], int]:
    """Returns each step's seconds, and the peak resident bytes of the largest process."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | contender.environment
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        processes = [
            subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            for command in commands(contender, work, Path(folder))
        ]
        peak = 0
        for _ in processes:
            _, status, usage = os.wait4(-1, 0)
            peak = max(peak, usage.ru_maxrss * 1024)
            if status != 0:
                for process in processes:
                    process.kill()
                log.seek(0)
                sys.exit(f"{contender.name} failed:\n{log.read()}")
        lines = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["step_seconds"] for line in lines], peak


def prepare(folder: Path, steps: int) -> tuple[Workload, Workload]:
    """The reference workload, and one so small that it measures an idle rank."""
    count = BATCH * SEQUENCE_LENGTH * 8 + 1
    ids = random.Random(0).choices(range(32000), k=count)
    for name, limit in (("tokens.bin", 32000), ("idle.bin", 64)):
        header = struct.pack("<256i", 20240520, 1, count, *[0] * 253)
        (folder / name).write_bytes(header + struct.pack(f"<{count}H", *(i % limit for i in ids)))
    config = json.loads((HERE / "reference.json").read_text())
    small = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 64}
    (folder / "idle.json").write_text(json.dumps(config | small))
    return (
        Workload(HERE / "reference.json", folder / "tokens.bin", SEQUENCE_LENGTH, steps + 1),
        Workload(folder / "idle.json", folder / "idle.bin", 8, 1),
    )


def report(contenders: list[Contender], idle: dict[bool, int]) -> None:
    def memory(contender: Contender) -> float:
        return statistics.median(contender.peak_bytes) - idle[contender.ours]

    print(f"{'':24}{'tokens/s':>10}{'step seconds, range':>22}{'GB a rank over idle':>22}")
    for each in contenders:
        spread = f"{min(each.step_seconds):.2f} to {max(each.step_seconds):.2f}"
        print(
            f"{each.name:24}{each.tokens_per_second():10.1f}{spread:>22}{memory(each) / 1e9:22.2f}"
        )

    for title, keep in (
        ("best layouts", [each for each in contenders if "-tp" not in each.name or each.ours]),
        ("tensor parallel", [each for each in contenders if "-tp" in each.name]),
    ):
        sides = [[each for each in keep if each.ours == ours] for ours in (True, False)]
        if all(sides):
            ours, peer = (max(side, key=Contender.tokens_per_second) for side in sides)
            ratio = ours.tokens_per_second() / peer.tokens_per_second()
            print(f"speed, {title}: {ratio:.2f} ({ours.name} over {peer.name})")
    alone = [each for each in contenders if each.ranks == 1]
    sides = [[each for each in alone if each.ours == ours] for ours in (True, False)]
    if all(sides):
        ours, peer = (min(side, key=memory) for side in sides)
        print(f"peak memory: {memory(ours) / memory(peer):.2f} ({ours.name} over {peer.name})")


def main() -> None:
    contenders = all_contenders()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1, help="timed steps a run, after one warm-up")
    parser.add_argument("--only", nargs="+", choices=[each.name for each in contenders])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        reference, tiny = prepare(Path(folder), arguments.steps)
        idle = {each.ours: run(each, tiny)[1] for each in contenders[:2]}
        contenders = [each for each in contenders if each.name in (arguments.only or [each.name])]
        for index in range(arguments.rounds):
            for contender in contenders:
                seconds, peak = run(contender, reference)
                contender.step_seconds += seconds[1:]
                contender.peak_bytes.append(peak)
                times = ", ".join(f"{value:.2f}" for value in seconds)
                print(f"round {index + 1}, {contender.name}: {times} s", file=sys.stderr)
    report(contenders, idle)


if __name__ == "__main__":
    main()
