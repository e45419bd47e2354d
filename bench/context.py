"""A rank's activation memory under context parallelism, and how evenly a ring's ranks work."""

import argparse
import json
import tempfile
from pathlib import Path

from peers.turns import Contender, Workload, run, write_tokens

# Tiny, since attention over 131,072 tokens is dear whatever the model.
CONFIG = {
    "model_type": "llama",
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "max_position_embeddings": 1 << 17,
}


def peak_bytes(folder: Path, length: int, ranks: int, mode: str, *more: str) -> int:
    flags = ["--cp", str(ranks), "--cp-mode", mode, "--optimizer=sgd", "--threads=1", *more]
    tokens = write_tokens(folder / "tokens.bin", length + 1, 64)
    work = Workload(folder / "config.json", tokens, length, batch=1, steps=1)
    return run(Contender("shardwright", flags), work)[1]


def seconds_of_work(trace: Path) -> list[float]:
    """Each rank's actions, less the waits inside them."""
    seconds: dict[int, float] = {}
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == "compute":
            seconds[event["pid"]] = seconds.get(event["pid"], 0) + event["dur"] / 1e6
        elif event["name"].startswith("context"):
            seconds[event["pid"]] = seconds.get(event["pid"], 0) - event["dur"] / 1e6
    return list(seconds.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[32768, 65536, 131072])
    lengths = parser.parse_args().lengths

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        print(f"{'MB over an idle rank':22}" + "".join(f"{length:10}" for length in lengths))
        for ranks, mode in ((1, "ring"), (2, "ring"), (4, "ring"), (2, "ulysses"), (4, "ulysses")):
            idle = peak_bytes(folder, 8, ranks, mode)
            sizes = [(peak_bytes(folder, length, ranks, mode) - idle) / 1e6 for length in lengths]
            title = f"--cp {ranks}, {mode}" if ranks > 1 else "one rank"
            print(f"{title:22}" + "".join(f"{size:10.0f}" for size in sizes), flush=True)

        peak_bytes(folder, lengths[0], 2, "ring", "--trace", str(folder / "trace.json"))
        seconds = seconds_of_work(folder / "trace.json")
        print(
            f"a ring of 2 at {lengths[0]} tokens: seconds of work", *(f"{s:.2f}" for s in seconds)
        )


if __name__ == "__main__":
    main()
