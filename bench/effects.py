"""Prints the planner's predictions of known effects, as the tables of docs/layout-effects.md."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def dense(layers: int, hidden: int, heads: int, kv_heads: int, neurons: int) -> dict[str, Any]:
    shape = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": neurons}
    shape |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128}
    return {"model_type": "llama", "vocab_size": 128256, "dtype": "bfloat16"} | shape | LONG


LONG = {"max_position_embeddings": 131072}
LATENT = {"q_lora_rank": 1536, "kv_lora_rank": 512, "v_head_dim": 128}
LATENT |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
EXPERTS = {"n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1}
EXPERTS |= {"moe_intermediate_size": 2048, "first_k_dense_replace": 3}
MODELS = {
    "3.6B": dense(28, 3072, 32, 32, 8192) | {"head_dim": 96},
    "32B": dense(64, 5120, 64, 8, 25600),
    "175B": dense(96, 12288, 96, 96, 32768),
    "462B": dense(112, 18432, 144, 144, 49152),
    "DeepSeek-V3": dense(61, 7168, 128, 128, 18432) | LATENT | EXPERTS,
}


class Planner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def file(self, name: str, fields: dict[str, Any]) -> Path:
        (self.folder / name).write_text(json.dumps(fields))
        return self.folder / name

    def best(self, model: str, flags: str) -> Any:
        config = self.file("config.json", MODELS[model])
        words = ["shardwright", "plan", "--json", "--top=1", f"--model={config}", *flags.split()]
        result = subprocess.run(words, check=True, capture_output=True)
        return json.loads(result.stdout)["layouts"][0]


def print_row(title: str, cells: list[str]) -> None:
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def print_header(title: str, columns: list[Any]) -> None:
    print()
    print_row(title, [str(each) for each in columns])
    print("|---" * (len(columns) + 1) + "|")


def tensor_ranks(planner: Planner) -> None:
    sizes = [4, 8, 16, 24, 36, 72]
    print_header("MFU at `--tp`", sizes)
    job = "--ranks 1152 --global-batch 1152 --seq-len 4096 --cp 1"
    for cluster in ("H200", "B200", "GB200-NVL72"):
        plans = [planner.best("462B", f"--cluster {cluster} {job} --tp {tp}") for tp in sizes]
        print_row(cluster, [f"{each['mfu']:.0%}" for each in plans])


def expert_ranks(planner: Planner) -> None:
    sizes = [8, 16, 32, 64]
    print_header("MFU at `--ep`", sizes)
    job = "--ranks 1024 --global-batch 2048 --seq-len 4096 --tp 1 --cp 1 --pp 4 --etp 1"
    for cluster in ("B200", "GB200-NVL72"):
        plans = [planner.best("DeepSeek-V3", f"--cluster {cluster} {job} --ep {n}") for n in sizes]
        print_row(cluster, [f"{each['mfu']:.0%}" for each in plans])


def chunks(planner: Planner) -> None:
    counts = [1, 2, 4, 6, 12, 24]
    print_header("Step seconds at `--chunks`", counts)
    job = "--ranks 64 --global-batch 32 --seq-len 4096 --tp 8 --pp 8 --cp 1 --micro-batch 1"
    for gigabits in (400, 25, 10):
        cluster = planner.file("cluster.json", {"base": "H200", "network_gbit_per_s": gigabits})
        for overlap in (0, 1):
            profile = planner.file("profile.json", {"shardwright": {"pipeline_overlap": overlap}})
            site = f"--cluster {cluster} --profiles {profile} {job} --schedule interleaved"
            plans = [planner.best("175B", f"{site} --chunks {count}") for count in counts]
            seconds = [each["step_seconds"] for each in plans]
            cells = [
                f"**{each:.2f}**" if each == min(seconds) else f"{each:.2f}" for each in seconds
            ]
            print_row(f"{gigabits} Gbit/s, {'overlapped' if overlap else 'blocking'}", cells)


def published(planner: Planner) -> None:
    print()
    job = "--cluster H100 --ranks 16 --global-batch 256 --seq-len 4096 --pp 1 --cp 1"
    eight, sixteen = (planner.best("3.6B", f"{job} --tp {tp}")["mfu"] for tp in (8, 16))
    print(f"tp 8 to 16 loses {1 - sixteen / eight:.0%}")

    job = "--cluster H100 --ranks 1024 --global-batch 4096 --seq-len 4096 --tp 1 --cp 1"
    wide = planner.best("DeepSeek-V3", f"{job} --ep 64 --etp 1 --schedule interleaved")
    print(f"all-to-all at ep 64 takes {wide['seconds']['experts'] / wide['step_seconds']:.0%}")

    def rate(ranks: int) -> Any:
        job = "--serve --cluster GB200 --quantize int8 --max-context 8192 --max-sequences 512"
        layout = f"--ranks {ranks} --ep {ranks} --tp 1 --pp 1"
        plan = planner.best("DeepSeek-V3", f"{job} {layout}")
        return plan["decode_tokens_per_second"] / ranks

    print(f"serving at ep 32 is {rate(32) / rate(8):.1f} times as fast a GPU as at ep 8")

    job = "--serve --cluster H100 --max-context 4096"
    one, two = (planner.best("32B", f"{job} --ranks {tp} --tp {tp}") for tp in (1, 2))
    print(f"tp 2 has {two['cache_tokens'] / one['cache_tokens']:.1f} times the cache")

    job = (
        "--cluster A100 --ranks 1024 --seq-len 2048 --tp 8 --pp 8 --cp 1 --chunks 6 --micro-batch 1"
    )
    small, large = (planner.best("175B", f"{job} --global-batch {n}") for n in (256, 1024))
    saved = 1 - large["seconds"]["idle"] / (4 * small["seconds"]["idle"])
    print(f"a fourfold batch idles {saved:.0%} less for the same tokens")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for show in (tensor_ranks, expert_ranks, chunks, published):
            show(Planner(Path(folder)))


if __name__ == "__main__":
    main()
