"""A rank's measured peak memory against what theory says that it must hold."""

import json

import pytest
from models import run, write_tokens

TOLERANCE = 0.15


def peak_bytes(folder, hidden, layers, length, fields=None, **flags):
    shape = {"hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    config = folder / "config.json"
    config.write_text(
        json.dumps({"model_type": "llama", "vocab_size": 101} | shape | heads | (fields or {}))
    )
    write_tokens(folder / "tokens.bin", min(16, 1 + 4096 // length), length)
    inputs = {"model": config, "data": folder / "tokens.bin", "seq_len": length}
    return run("train", out=folder / "out", overwrite=True, **inputs, **flags)["peak_memory_bytes"]


def assert_as_in_theory(folder, size, flags, plain_theory, variants):
    """Checks the plain run above an idle rank, and how far each variant falls below it."""
    idle = peak_bytes(folder, 16, 1, 4, **flags)
    plain = peak_bytes(folder, *size, **flags)
    print(f"{flags}: {(plain - idle) / 1e6:.0f} MB, in theory {plain_theory / 1e6:.0f}")
    assert plain - idle == pytest.approx(plain_theory, rel=TOLERANCE)
    for more, theory in variants:
        fall = plain - peak_bytes(folder, *size, **flags, **more)
        print(f"{more}: {fall / 1e6:.0f} MB less, in theory {(plain_theory - theory) / 1e6:.0f}")
        assert fall == pytest.approx(plain_theory - theory, rel=TOLERANCE), more


def test_zero(tmp_path):
    hidden, layers = 384, 24

    # arXiv 1910.02054, in fp32: 8 bytes for Adam's moments, 4 for a gradient and 4 for a weight.
    def theory(zero, group):
        sizes = [size / (group if zero > stage else 1) for stage, size in enumerate((8, 4, 4))]
        return sum(sizes) * layers * 13 * hidden**2

    variants = [({"zero": zero}, theory(zero, 4)) for zero in (1, 2, 3)]
    variants.append(({"zero": 3, "zero_group": 2}, theory(3, 2)))
    flags = {"dp": 4, "global_batch": 8, "micro_batch": 1, "steps": 2}
    assert_as_in_theory(tmp_path, (hidden, layers, 4), flags, theory(0, 1), variants)


def test_recomputation_and_sequence_parallelism(tmp_path):
    hidden, layers, length, samples, tp = 64, 40, 64, 128, 2

    # In hidden states. A layer keeps its two units' inputs; and, split between tensor ranks, 3 for
    # Q, K and V, 1 for attention's output and 6 for the gate and up projections.
    def theory(recompute="none", sp=False):
        inputs = 2 / tp if sp else 2
        inside = {"none": 10, "selective": 9, "full": 0}[recompute] / tp
        working = 18 / tp + 4  # One MLP's backward.
        weights = layers * 13 * hidden**2 / tp
        return 4 * (weights + (layers * (inputs + inside) + working) * hidden * length * samples)

    choices = [{"recompute": "selective"}, {"recompute": "full"}, {"sp": True}]
    choices.append({"recompute": "full", "sp": True})
    flags = {"tp": tp, "optimizer": "sgd", "steps": 1}
    flags |= {"global_batch": samples, "micro_batch": samples}
    variants = [(more, theory(**more)) for more in choices]
    assert_as_in_theory(tmp_path, (hidden, layers, length), flags, theory(), variants)


@pytest.mark.parametrize("mode", ["ring", "ulysses"])
def test_context_parallelism(tmp_path, mode):
    # A window keeps the time linear too. bench/context.py measures full attention.
    fields = {"model_type": "mistral", "sliding_window": 32}
    flags = {"cp_mode": mode, "global_batch": 1, "steps": 1, "optimizer": "sgd"}

    idle = peak_bytes(tmp_path, 32, 3, 8, fields, cp=2, **flags)

    def activations(length, cp):
        return peak_bytes(tmp_path, 32, 3, length, fields, cp=cp, **flags) - idle

    longest = activations(131072, 4)
    print(f"{mode}: {longest / 1e6:.0f} MB")
    assert activations(65536, 4) == pytest.approx(longest / 2, rel=TOLERANCE)
    assert activations(131072, 2) == pytest.approx(2 * longest, rel=TOLERANCE)
