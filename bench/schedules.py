"""Pipeline schedules and ZeRO-3 on two ranks, beside PyTorch's pipelining and FSDP2."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from peers.turns import REUSE_MEMORY, Contender, Workload, take_turns, write_tokens

HERE = Path(__file__).parent
MICROBATCHES, SEQUENCE_LENGTH, RANKS = 4, 512, 2
SCHEDULES = ["1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe", "dualpipe-v"]
PEER_SCHEDULES = ["1F1B", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble", "DualPipeV"]


def all_contenders() -> dict[str, list[Contender]]:
    pipeline = ["--pp", str(RANKS), "--micro-batch", "1", "--schedule"]
    zero = ["--dp", str(RANKS), "--zero", "3", "--micro-batch", str(MICROBATCHES // RANKS)]
    peer = ["--parallel", "pipeline", "--schedule"]
    return {
        "best pipeline schedules": [
            *(Contender(f"shardwright-{name}", [*pipeline, name], RANKS) for name in SCHEDULES),
            *(
                Contender(f"pytorch-{name}", [*peer, name], RANKS, REUSE_MEMORY)
                for name in PEER_SCHEDULES
            ),
        ],
        "sharded data parallel": [
            Contender("shardwright-zero-3", zero, RANKS),
            Contender("pytorch-fsdp2", ["--parallel", "sharded"], RANKS, REUSE_MEMORY),
        ],
    }


def simulated_idle_share(schedule: str) -> float:
    """With forward, input gradient and weight gradient taking equal times."""
    flags = [f"--schedule={schedule}", f"--pp={RANKS}", f"--microbatches={MICROBATCHES}"]
    output = subprocess.check_output(["shardwright", "pipeline", "--json", *flags])
    return float(json.loads(output)["idle_share"])


def report(title: str, contenders: list[Contender]) -> None:
    print(
        f"{title:30}{'tokens/s':>10}{'step seconds':>16}{'exposed':>9}{'idle':>7}{'simulated':>11}"
    )
    for each in contenders:
        speed = MICROBATCHES * SEQUENCE_LENGTH * each.steps_per_second()
        spread = f"{min(each.step_seconds):.2f} to {max(each.step_seconds):.2f}"
        line = f"{each.name:30}{speed:10.1f}{spread:>16}"
        if each.ours:
            line += f"{each.share_of_step('communication'):9.1%}{each.share_of_step('idle'):7.1%}"
        if each.ours and "--schedule" in each.flags:
            line += f"{simulated_idle_share(each.flags[-1]):11.1%}"
        print(line)
    sides = [[each for each in contenders if each.ours == ours] for ours in (True, False)]
    if all(sides):
        ours, peer = (max(side, key=Contender.steps_per_second) for side in sides)
        ratio = ours.steps_per_second() / peer.steps_per_second()
        print(f"speed: {ratio:.2f} ({ours.name} over {peer.name})\n")


def main() -> None:
    groups = all_contenders()
    names = [each.name for group in groups.values() for each in group]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1, help="timed steps a run, after one warm-up")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    groups = {
        title: [each for each in group if each.name in arguments.only]
        for title, group in groups.items()
    }

    with tempfile.TemporaryDirectory() as folder:
        count = MICROBATCHES * SEQUENCE_LENGTH * 8 + 1
        tokens = write_tokens(Path(folder) / "tokens.bin", count, 32000)
        steps = arguments.steps + 1
        work = Workload(HERE / "reference.json", tokens, SEQUENCE_LENGTH, MICROBATCHES, steps)
        take_turns(sum(groups.values(), []), work, arguments.rounds, warm_up=1)
    for title, group in groups.items():
        report(title, group)


if __name__ == "__main__":
    main()
