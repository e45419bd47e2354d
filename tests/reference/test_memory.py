"""A rank's measured peak memory, above an idle rank's, against what theory says it must hold."""

import json

import pytest
from models import run, write_tokens

TOLERANCE = 0.15


def peak_bytes(folder, shape, length, **flags):
    config = folder / "config.json"
    config.write_text(json.dumps({"model_type": "llama", "vocab_size": 101} | shape))
    write_tokens(folder / "tokens.bin", 16, length)
    inputs = {"model": config, "data": folder / "tokens.bin", "seq_len": length}
    result = run("train", out=folder / "out", overwrite=True, **inputs, **flags)
    return result["peak_memory_bytes"]


def assert_near(folder, expected, shape, length, **flags):
    tiny = shape | {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    measured = peak_bytes(folder, shape, length, **flags) - peak_bytes(folder, tiny, 4, **flags)
    print(f"{flags}: measured {measured / 1e6:.0f} MB, theory {expected / 1e6:.0f} MB")
    assert measured == pytest.approx(expected, rel=TOLERANCE)


def shape_of(hidden, layers):
    sizes = {"hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": 4, "num_key_value_heads": 4}


# ZeRO (arXiv 1910.02054), in fp32: 4 bytes for a weight, 4 for its gradient, 8 for Adam's moments.
@pytest.mark.parametrize(
    "zero, replicas, group", [(0, 2, 1), (1, 3, 3), (2, 3, 3), (3, 3, 3), (3, 4, 2)]
)
def test_zero(tmp_path, zero, replicas, group):
    hidden, layers = 384, 24
    each = sum(size / (group if zero >= stage else 1) for size, stage in ((8, 1), (4, 2), (4, 3)))
    flags = {"dp": replicas, "global_batch": 2 * replicas, "micro_batch": 1, "steps": 2}
    if zero > 0:
        flags |= {"zero": zero, "zero_group": group}
    assert_near(tmp_path, each * layers * 13 * hidden**2, shape_of(hidden, layers), 4, **flags)


@pytest.mark.parametrize(
    "recompute, tp, sp",
    [
        ("none", 1, False),
        ("selective", 1, False),
        ("full", 1, False),
        ("none", 2, False),
        ("none", 2, True),
        ("full", 2, True),
    ],
)
def test_activations(tmp_path, recompute, tp, sp):
    hidden, layers, length, samples = 64, 64, 64, 128
    # What a layer keeps, in hidden states: its two units' inputs; Q, K and V, 3; attention's
    # output, 1; the gate and up projections, 6.
    inputs = 2 / tp if sp else 2
    inside = {"none": 10, "selective": 9, "full": 0}[recompute] / tp
    working = 18 / tp + 4  # One MLP's backward: up, its gradient, the activation's, and the ends.
    states = layers * (inputs + inside) + working
    weights = 4 * layers * 13 * hidden**2 / tp
    flags = {"tp": tp, "recompute": recompute, "optimizer": "sgd", "steps": 1}
    flags |= {"global_batch": samples, "micro_batch": samples} | ({"sp": True} if sp else {})
    expected = weights + 4 * states * hidden * length * samples
    assert_near(tmp_path, expected, shape_of(hidden, layers), length, **flags)
