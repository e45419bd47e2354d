"""Training speed on one GPU beside PyTorch: Qwen2.5 shapes, 1,024 tokens a sample, in bf16.

Both keep fp32 weights and use fused AdamW. With --device cpu it rehearses on a tiny shape.
"""

import argparse
import json
import tempfile
from pathlib import Path

from peers.turns import Contender, Workload, take_turns, write_tokens

SEQUENCE_LENGTH, WARM_UP, TIMED_STEPS = 1024, 3, 10
FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "vocab_size",
)
SHAPES = {
    "cuda": {
        "Qwen2.5-0.5B": (896, 4864, 24, 14, 151936),
        "Qwen2.5-1.5B": (1536, 8960, 28, 12, 151936),
    },
    "cpu": {"rehearsal": (32, 64, 1, 4, 256)},
}


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    shape = dict(zip(FIELDS, SHAPES[arguments.device][name], strict=True))
    family = {"model_type": "qwen2", "num_key_value_heads": 2, "tie_word_embeddings": True}
    config = folder / "config.json"
    config.write_text(json.dumps(shape | family | {"dtype": "bfloat16"}))
    step_tokens = arguments.batch * SEQUENCE_LENGTH
    tokens = write_tokens(folder / "tokens.bin", 4 * step_tokens + 1, shape["vocab_size"])
    steps = WARM_UP + TIMED_STEPS
    work = Workload(
        config, tokens, SEQUENCE_LENGTH, arguments.batch, steps, arguments.device, "bf16"
    )

    ours = Contender("shardwright", ["--micro-batch", str(arguments.batch)])
    contenders = [ours, Contender("pytorch-eager", [])]
    if arguments.compile:
        contenders.append(Contender("pytorch-compile", ["--compile"]))
    take_turns(contenders, work, arguments.rounds, WARM_UP)
    for each in contenders:
        speed = step_tokens * each.steps_per_second()
        ratio = ours.steps_per_second() / each.steps_per_second()
        print(f"{name:14}{each.name:18}{speed:9.0f} tokens/s; ours is {ratio:.2f} times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(SHAPES), default="cuda")
    parser.add_argument("--batch", type=int, default=8, help="samples a step; 8 fit in 80 GB")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="also torch.compile: minutes more")
    arguments = parser.parse_args()
    for name in SHAPES[arguments.device]:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
