"""What a save costs training, and how long a killed rank holds it up."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from peers.turns import write_tokens

REFERENCE = Path(__file__).parent / "reference.json"
SMALL = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 4, "vocab_size": 4096}


def train(folder: Path, config: Path, *flags: str) -> list[str]:
    tokens = write_tokens(folder / "tokens.bin", 100_000, 4096)
    inputs = [f"--model={config}", f"--data={tokens}", f"--out={folder / 'out'}"]
    return ["shardwright", "train", *inputs, "--device=cpu", "--overwrite", "--json", *flags]


def time_saves(folder: Path, saves: int) -> None:
    """The run ends two steps after its last periodic save, and saves once more then."""
    flags = ["--tp=2", "--seq-len=512", "--global-batch=4", "--save-every=3"]
    words = train(folder, REFERENCE, *flags, f"--steps={3 * saves + 2}")
    log = subprocess.run(words, capture_output=True, text=True, check=True)
    summary = json.loads(log.stdout)
    print(*(line for line in log.stderr.splitlines() if line.startswith("saved")), sep="\n")
    writing, stalled = summary["save_seconds"], summary["save_stall_seconds"]
    print(f"writing {writing:.2f} s, stalled {stalled:.3f} s: {stalled / writing:.1%}")


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the job has stopped"
        time.sleep(0.005)


def time_swaps(folder: Path, kills: int) -> None:
    config = folder / "small.json"
    config.write_text(json.dumps(json.loads(REFERENCE.read_text()) | SMALL))
    flags = ["--dp=2", "--seq-len=64", "--steps=1000000", f"--spares={kills}"]
    ranks, metrics = folder / "out/ranks.json", folder / "out/metrics.jsonl"

    def pids() -> list[int]:
        return [rank["pid"] for rank in json.loads(ranks.read_text())]

    def await_steps(count: int) -> None:
        wanted = metrics.read_text().count("\n") + count
        wait_for(lambda: metrics.read_text().count("\n") >= wanted)

    def time_swap(rank: int) -> float:
        await_steps(3)
        victim, start = pids()[rank], time.monotonic()
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: victim not in pids())
        await_steps(2)  # The first may be one that was taken before the loss.
        return time.monotonic() - start

    with subprocess.Popen(train(folder, config, *flags), stderr=subprocess.DEVNULL) as job:
        try:
            wait_for(lambda: ranks.exists() and metrics.exists())
            seconds = [time_swap(kill % 2) for kill in range(kills)]
        finally:
            job.kill()
    middle, worst = statistics.median(seconds), max(seconds)
    print(f"from a kill to two steps later: median {middle:.2f} s, worst {worst:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--saves", type=int, default=3)
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    for measure, count in ((time_swaps, arguments.kills), (time_saves, arguments.saves)):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), count)


if __name__ == "__main__":
    main()
