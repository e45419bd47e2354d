"""Training speed and memory on the reference workload, beside PyTorch on the same cores."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from peers.turns import REUSE_MEMORY, Contender, Workload, run, take_turns, write_tokens

HERE = Path(__file__).parent
BATCH, SEQUENCE_LENGTH, RANKS = 4, 512, 2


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


def prepare(folder: Path, steps: int) -> tuple[Workload, Workload]:
    """The reference workload, and one so small that it measures an idle rank."""
    tokens = write_tokens(folder / "tokens.bin", BATCH * SEQUENCE_LENGTH * 8 + 1, 32000)
    few = write_tokens(folder / "idle.bin", 100, 64)
    config = json.loads((HERE / "reference.json").read_text())
    small = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 64}
    (folder / "idle.json").write_text(json.dumps(config | small))
    return (
        Workload(HERE / "reference.json", tokens, SEQUENCE_LENGTH, BATCH, steps + 1),
        Workload(folder / "idle.json", few, 8, BATCH, 1),
    )


def report(contenders: list[Contender], idle: dict[bool, int]) -> None:
    def memory(contender: Contender) -> float:
        return statistics.median(contender.peak_bytes) - idle[contender.ours]

    print(f"{'':24}{'tokens/s':>10}{'step seconds, range':>22}{'GB a rank over idle':>22}")
    for each in contenders:
        spread = f"{min(each.step_seconds):.2f} to {max(each.step_seconds):.2f}"
        speed = BATCH * SEQUENCE_LENGTH * each.steps_per_second()
        print(f"{each.name:24}{speed:10.1f}{spread:>22}{memory(each) / 1e9:22.2f}")

    for title, keep in (
        ("best layouts", [each for each in contenders if "-tp" not in each.name or each.ours]),
        ("tensor parallel", [each for each in contenders if "-tp" in each.name]),
    ):
        sides = [[each for each in keep if each.ours == ours] for ours in (True, False)]
        if all(sides):
            ours, peer = (max(side, key=Contender.steps_per_second) for side in sides)
            ratio = ours.steps_per_second() / peer.steps_per_second()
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
        take_turns(contenders, reference, arguments.rounds, warm_up=1)
    report(contenders, idle)


if __name__ == "__main__":
    main()
