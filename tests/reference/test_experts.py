"""Whole runs of mixtures of experts against the same steps in transformers."""

import json
import subprocess

import pytest
import torch
from models import (
    assert_same_update,
    attempt,
    load_model,
    loss_of,
    make_model,
    prepare,
    read_metrics,
    run,
    snapshot,
)
from safetensors.torch import load_file, save_file
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func


def balance_and_load(model, samples):
    """transformers' own loss, over each sample in each layer; and [layers, experts] tokens."""
    chosen = model.config.num_experts_per_tok
    layers = model(samples[:, :-1], use_cache=False, output_router_logits=True).router_logits
    experts = layers[0].shape[-1]
    parts = [part for logits in layers for part in logits.chunk(len(samples))]
    losses = [load_balancing_loss_func((part,), experts, chosen) for part in parts]
    loads = [logits.topk(chosen).indices.flatten().bincount(minlength=experts) for logits in layers]
    return torch.stack(losses).mean(), torch.stack(loads).double()


@pytest.mark.parametrize(
    "variant, changes, flags",
    [
        ("mixtral", {}, {"balance_loss": 0.3, "dp": 3, "ep": 3, "pp": 2}),
        (
            "qwen3-moe",
            {"output_router_logits": True, "router_aux_loss_coef": 0.3},
            {"tp": 2, "cp": 2, "ep": 2, "etp": 2},
        ),
    ],
)
def test_training_with_the_balance_loss_and_its_metrics(tmp_path, variant, changes, flags):
    model = make_model(variant, **changes)
    tokens, inputs = prepare(tmp_path, model, samples=12)
    out = tmp_path / "out"
    settings = {"optimizer": "sgd", "lr": 0.1, "clip": 0, "global_batch": 4, "no_shuffle": True}
    run("train", out=out, steps=3, **settings, **inputs, **flags)

    start = snapshot(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for line, batch in zip(read_metrics(out), tokens.split(4), strict=True):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        balance, load = balance_and_load(model, batch)
        (loss + 0.3 * balance).backward()
        optimizer.step()
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-5)
        assert line["balance_loss"] == pytest.approx(0.3 * balance.item(), rel=1e-5)
        assert line["expert_load"] == pytest.approx((load.sum(0) / load.sum()).tolist(), rel=1e-3)
        assert line["expert_imbalance"] == pytest.approx((load.max() / load.mean()).item(), 1e-5)
    assert_same_update(start, model, out, 1e-4)


def test_a_checkpoint_resumes_on_another_grid_and_exports(tmp_path):
    _, inputs = prepare(tmp_path, make_model("qwen3-moe"), samples=8)
    flags = inputs | {"global_batch": 2, "lr": 0.01, "adam_eps": 1e-3, "lr_schedule": "constant"}
    flags |= {"steps": 4, "save_every": 2, "balance_loss": 0.1}
    out = tmp_path / "out"
    run("train", out=out, ep=2, etp=2, zero=1, **flags)
    expected = load_model(out)
    exported = tmp_path / "exported"
    assert subprocess.run(["shardwright", "export", out, "--out", exported]).returncode == 0
    torch.testing.assert_close(load_model(exported).state_dict(), expected.state_dict())

    again = tmp_path / "again"
    (again / "checkpoints").mkdir(parents=True)
    (out / "checkpoints/step-00000002").rename(again / "checkpoints/step-00000002")
    run("train", out=again, resume=True, tp="1x2", cp=3, ep=3, zero=3, **flags)
    assert [line["step"] for line in read_metrics(again)] == [3, 4]
    torch.testing.assert_close(load_model(again).state_dict(), expected.state_dict())
    changed = attempt("train", out=again, resume=True, **flags | {"balance_loss": 0, "steps": 5})
    assert changed.returncode == 0 and "--balance-loss" in changed.stderr


@pytest.mark.parametrize("variant", ["mixtral", "qwen3-moe"])
def test_files_that_keep_the_experts_in_one_tensor(tmp_path, variant):
    model = make_model(variant)
    tokens, flags = prepare(tmp_path, model, samples=3)
    file = tmp_path / "model/model.safetensors"
    assert not any(name.endswith("gate_up_proj") for name in load_file(file))
    save_file(snapshot(model), file)
    loss = run("eval", ep=2, etp=2, **flags)["loss"]
    assert loss == pytest.approx(loss_of(model, tokens).item(), rel=1e-5)


def test_verify_in_bf16_is_not_misled_by_experts_that_few_tokens_choose(tmp_path):
    make_model("qwen3-moe", num_experts=128, num_experts_per_tok=8).config.save_pretrained(tmp_path)
    flags = {"precision": "bf16", "seq_len": 16, "global_batch": 2, "seed": 1, "ep": 2}
    # At 1, a gradient of zeros would pass.
    assert 1e-3 < run("verify", model=tmp_path / "config.json", **flags)["tolerance"] < 1


@pytest.mark.parametrize(
    "fields, flags, words",
    [
        ({}, {"ep": 6}, "only 5 experts"),
        ({}, {"etp": 8}, "only 7 neurons"),
        ({}, {"ep": 2, "dp": 3}, "must divide the 3 ranks"),
        ({}, {"tp": "2x"}, "a grid such as 2x2"),
        ({}, {"tp": "1x9"}, "only 8 channels"),
        ({"num_experts_per_tok": 6}, {}, "there are only 5 experts"),
        ({"model_type": "llama"}, {"ep": 2}, "--ep needs a mixture of experts"),
        ({"model_type": "llama"}, {"balance_loss": 1}, "--balance-loss needs a mixture"),
    ],
)
def test_refusals(tmp_path, fields, flags, words):
    shape = {"hidden_size": 8, "intermediate_size": 7, "num_hidden_layers": 1, "vocab_size": 11}
    shape |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 5}
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model_type": "mixtral"} | shape | fields))
    result = attempt("verify", model=config, **flags)
    assert result.returncode == 2 and words in result.stderr, result.stderr
