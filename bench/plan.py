"""The planner's predictions for this machine, beside what the engine then measures."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from peers.turns import Contender, Workload, take_turns, write_tokens

RANKS, BATCH, SEQUENCE_LENGTH = 2, 8, 256
# Not one of the models that the CPU's profile was fitted on.
CONFIG = {
    "model_type": "llama",
    "vocab_size": 8000,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 8,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
# What every layout has, unless it says otherwise. A later flag wins.
PLAIN = "--tp 1 --pp 1 --dp 1 --cp 1 --schedule 1f1b --zero 0 --recompute none --sp=false"
LAYOUTS = [
    "--dp 2 --micro-batch 4",
    "--dp 2 --zero 1 --micro-batch 1",
    "--dp 2 --zero 3 --micro-batch 2",
    "--tp 2 --micro-batch 8",
    "--tp 2 --sp --recompute full --micro-batch 4",
    "--cp 2 --cp-mode ring --zero 2 --micro-batch 8",
    "--pp 2 --schedule gpipe --micro-batch 2",
    "--pp 2 --micro-batch 4",
    "--pp 2 --schedule zb-v --micro-batch 1",
    "--pp 2 --schedule dualpipe --micro-batch 2",
]


def plan(config: Path, *flags: str) -> Any:
    job = [f"--ranks={RANKS}", f"--global-batch={BATCH}", f"--seq-len={SEQUENCE_LENGTH}"]
    words = ["shardwright", "plan", "--json", "--device=cpu", f"--model={config}", *job, *flags]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds

    contenders = [Contender(f"shardwright {each}", each.split(), RANKS) for each in LAYOUTS]
    predictions: list[list[Any]] = [[] for _ in LAYOUTS]
    with tempfile.TemporaryDirectory() as name:
        config = Path(name) / "config.json"
        config.write_text(json.dumps(CONFIG))
        tokens = write_tokens(Path(name) / "tokens.bin", 4 * BATCH * SEQUENCE_LENGTH + 1, 8000)
        work = Workload(config, tokens, SEQUENCE_LENGTH, BATCH, steps=3)
        for _ in range(rounds):
            # Each plan times the machine afresh, just before its run, since shared cores drift.
            for contender, predicted in zip(contenders, predictions, strict=True):
                predicted.append(plan(config, *PLAIN.split(), *contender.flags)["layouts"][0])
                take_turns([contender], work, rounds=1, warm_up=1)

    print(
        f"{'':50}{'seconds':>8}{'predicted':>10}{'error':>8}{'MB':>8}{'predicted':>10}{'error':>8}"
    )
    for layout, contender, predicted in zip(LAYOUTS, contenders, predictions, strict=True):
        seconds, size = 1 / contender.steps_per_second(), statistics.median(contender.peak_bytes)
        time = statistics.median(each["step_seconds"] for each in predicted)
        memory = statistics.median(each["memory_bytes"] for each in predicted)
        print(f"{layout:50}{seconds:8.2f}{time:10.2f}{time / seconds - 1:+8.1%}", end="")
        print(f"{size / 1e6:8.0f}{memory / 1e6:10.0f}{memory / size - 1:+8.1%}")


if __name__ == "__main__":
    main()
