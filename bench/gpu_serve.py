"""Serving on a GPU: its scores against the CPU's, and decoding against the memory's bandwidth."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from peers.serving import WORKLOADS, rate_of, serving

FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
)
SMALL = (200, 530, 3, 9, 3, 24, 32003)
QWEN3_8B = (4096, 12288, 36, 32, 8, 128, 151936)
BITS = {"none": (16, 16), "int4": (4.5, 8.5)}  # In the layers, and in the output table.
COPY_RATE = """
import sys, time, torch
source = torch.ones(1 << 28, device=sys.argv[1])
target = source.clone()
target[0].item()
start = time.perf_counter()
for _ in range(10):
    target.copy_(source)
target[0].item()
print(20 * source.nbytes / (time.perf_counter() - start))
"""


def write_config(folder: Path, shape: tuple[int, ...]) -> Path:
    config = dict(zip(FIELDS, shape, strict=True)) | {"model_type": "qwen3", "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def scores(config: Path, *flags: str) -> list[float]:
    with serving(config, *flags) as server:
        body = {"prompt": list(range(100)), "max_tokens": 0, "echo": True, "logprobs": 0}
        choice = json.load(server.open("/v1/completions", body))["choices"][0]
    return list(choice["logprobs"]["token_logprobs"][1:])


def agrees(config: Path, device: str) -> bool:
    """Steps of up to 16 tokens are fp32 throughout; longer ones multiply in bf16."""
    passed = True
    for quantize in BITS:
        flags = [f"--quantize={quantize}", "--kv-cache=fp32"]
        expected = scores(config, *flags)
        for layout, tolerance in ((["--batch-tokens=5"], 1e-4), (["--tp=2", "--pp=2"], 5e-2)):
            actual = scores(config, f"--device={device}", "--share-gpus", *flags, *layout)
            worst = max(abs(one - other) for one, other in zip(actual, expected, strict=True))
            print(f"--quantize {quantize} {' '.join(layout)}: log-probabilities within {worst:.1e}")
            passed &= worst < tolerance
    return passed


def bytes_for_a_token(shape: tuple[int, ...], quantize: str) -> float:
    hidden, neurons, layers, heads, kv_heads, size, vocabulary = shape
    in_layers = layers * hidden * (3 * neurons + 2 * (heads + kv_heads) * size)
    return (in_layers * BITS[quantize][0] + vocabulary * hidden * BITS[quantize][1]) / 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    bandwidth = float(subprocess.check_output([sys.executable, "-c", COPY_RATE, device]))
    with tempfile.TemporaryDirectory() as folder:
        passed = agrees(write_config(Path(folder), SMALL), device)
        shape = QWEN3_8B if device == "cuda" else SMALL
        for quantize in BITS:
            with serving(
                write_config(Path(folder), shape), f"--device={device}", f"--quantize={quantize}"
            ) as server:
                rate = sorted(rate_of(WORKLOADS[0], server.seconds_for) for _ in range(3))[1]
            share = rate * bytes_for_a_token(shape, quantize) / bandwidth
            print(f"--quantize {quantize}: {rate:.1f} tokens/s, {share:.0%} of a copy's bandwidth")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
