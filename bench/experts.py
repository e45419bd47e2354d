"""Training speed with 64 small experts, beside transformers' implementations on the same cores."""

import argparse
import json
import tempfile
from pathlib import Path

from peers.turns import REUSE_MEMORY, Contender, Workload, take_turns, write_tokens

BATCH, SEQUENCE_LENGTH, VOCABULARY = 4, 512, 4096
# Qwen3-30B-A3B's proportions at a quarter of its width, with half its experts.
CONFIG = {
    "model_type": "qwen3_moe",
    "vocab_size": VOCABULARY,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts": 64,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 192,
    "norm_topk_prob": True,
}


def all_contenders() -> list[Contender]:
    # The third form, batched_mm, copies an expert's weights for each token: 19 GB a layer.
    grouped = ["--experts", "grouped_mm"]
    return [
        Contender("shardwright", []),
        Contender("shardwright-ep", ["--ep", "2"], 2),
        Contender("transformers-eager", ["--experts", "eager"], 1, REUSE_MEMORY),
        Contender("transformers-grouped", grouped, 1, REUSE_MEMORY),
        Contender("transformers-grouped-compile", [*grouped, "--compile"], 1, REUSE_MEMORY),
        Contender("transformers-grouped-ddp", [*grouped, "--parallel", "data"], 2, REUSE_MEMORY),
    ]


def report(contenders: list[Contender]) -> None:
    print(f"{'':30}{'tokens/s':>10}{'step seconds, range':>22}")
    for each in contenders:
        spread = f"{min(each.step_seconds):.2f} to {max(each.step_seconds):.2f}"
        speed = BATCH * SEQUENCE_LENGTH * each.steps_per_second()
        print(f"{each.name:30}{speed:10.1f}{spread:>22}")
    rates = {each.name: each.steps_per_second() for each in contenders}
    peers = [each.name for each in contenders if not each.ours]
    best_peer = max(peers, key=lambda name: rates[name], default="")
    for name, other in (("shardwright", best_peer), ("shardwright-ep", "shardwright")):
        if name in rates and other in rates:
            print(f"{name} over {other}: {rates[name] / rates[other]:.2f}")


def main() -> None:
    contenders = all_contenders()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps a run, after one warm-up")
    parser.add_argument("--only", nargs="+", choices=[each.name for each in contenders])
    arguments = parser.parse_args()
    contenders = [each for each in contenders if each.name in (arguments.only or [each.name])]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        tokens = write_tokens(folder / "tokens.bin", BATCH * SEQUENCE_LENGTH * 8 + 1, VOCABULARY)
        work = Workload(folder / "config.json", tokens, SEQUENCE_LENGTH, BATCH, arguments.steps + 1)
        take_turns(contenders, work, arguments.rounds, warm_up=1)
    report(contenders)


if __name__ == "__main__":
    main()
