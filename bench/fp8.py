"""fp8 beside bf16: the held-out loss after training from one seed, and on a GPU the speed.

The text is the source of Python's standard library, a token a byte. It exits with 1 if any run
ends more than 1% from bf16's loss. fp32 is the control: at a high learning rate, any change of
rounding sends training down another path, and the comparison then says nothing about fp8.
"""

import argparse
import json
import statistics
import struct
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

TOLERANCE = 0.01
FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"cpu": (128, 384, 4, 4), "cuda": (512, 1536, 6, 8)}
COURSES = {
    "cpu": "--seq-len=128 --global-batch=8 --lr=5e-4 --threads=1",
    "cuda": "--seq-len=512 --global-batch=8 --lr=2e-4",
}
SCHEDULE = "--lr-schedule=cosine --warmup=30 --eval-split=0.02"
RUNS = {name: f"--precision={name}" for name in ("bf16", "fp32", "fp8")}
SPLIT_RUN = {"fp8, sent in FP8": "--precision=fp8 --tp=2 --sp --fp8-communication"}

# A few layers of Llama 3's 1B, 8B and 70B.
WIDE_SHAPES = [(2048, 8192, 4, 32), (4096, 14336, 2, 32), (8192, 28672, 1, 64)]
WIDE_COURSE = "--seq-len=2048 --global-batch=16 --micro-batch=4 --steps=6"
WARM_UP = 2


def write_text(path: Path) -> None:
    """As an llm.c token file."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(source.read_bytes() for source in sources)
    header = struct.pack("<256i", 20240520, 1, len(text), *[0] * 253)
    path.write_bytes(header + struct.pack(f"<{len(text)}H", *text))


def train(text: Path, shape: tuple[int, ...], flags: str) -> list[dict[str, float]]:
    """Trains a new Llama, and returns each step's metrics."""
    config = dict(zip(FIELDS, shape, strict=True)) | {
        "model_type": "llama",
        "num_key_value_heads": min(8, shape[-1] // 2),
        "vocab_size": 256,
        "dtype": "bfloat16",
    }
    with tempfile.TemporaryDirectory() as path:
        model, out = Path(path) / "config.json", Path(path) / "out"
        model.write_text(json.dumps(config))
        words = ["shardwright", "train", f"--model={model}", f"--data={text}", f"--out={out}"]
        result = subprocess.run(words + flags.split(), capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"{flags} failed:\n{result.stderr}")
        return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def compare_losses(text: Path, device: str, runs: dict[str, str], flags: str) -> bool:
    losses = {}
    for name, precision in runs.items():
        course = f"--device={device} {COURSES[device]} {SCHEDULE} {precision} {flags}"
        losses[name] = train(text, SHAPES[device], course)[-1]["eval_loss"]
        excess = losses[name] / losses["bf16"] - 1
        print(f"{flags}: {name:17} held-out loss {losses[name]:.4f}, {excess:+.2%}", flush=True)
    return all(abs(loss / losses["bf16"] - 1) <= TOLERANCE for loss in losses.values())


def compare_speeds(text: Path, shape: tuple[int, ...]) -> None:
    rates = {}
    for name in ("bf16", "fp8"):
        steps = train(text, shape, f"--device=cuda {WIDE_COURSE} {RUNS[name]}")[WARM_UP:]
        rates[name] = statistics.median(step["tokens_per_second"] for step in steps)
        ratio = rates[name] / rates["bf16"]
        print(f"width {shape[0]}: {name:5}{rates[name]:8.0f} tokens/s, {ratio:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(SHAPES), default="cpu")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", action="store_true", help="also --fp8-communication on 2 ranks")
    parser.add_argument("--speed", action="store_true", help="time wide models on a GPU instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text.bin"
        write_text(text)
        if arguments.speed:
            for shape in WIDE_SHAPES:
                compare_speeds(text, shape)
            return
        runs = RUNS | SPLIT_RUN if arguments.split else RUNS
        close = [
            compare_losses(text, arguments.device, runs, f"--steps={arguments.steps} --seed={seed}")
            for seed in arguments.seeds
        ]
    if not all(close):
        sys.exit(f"a run ended more than {TOLERANCE:.0%} from bf16's loss")


if __name__ == "__main__":
    main()
