"""Whole runs of `train` and `eval` against the same steps in PyTorch."""

import json
import math
import os
import shutil
import subprocess

import pytest
import torch
import transformers
from models import (
    FAMILIES,
    ROOT,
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
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

TINY = ROOT / "examples/tiny-model"
DEMO_DATA = ROOT / "examples/demo.jsonl"


@pytest.mark.parametrize("family", FAMILIES)
def test_sgd_with_clipping_over_an_epoch_with_a_short_last_step(tmp_path, family):
    model = make_model(family)
    tokens, flags = prepare(tmp_path, model, samples=11)
    out = tmp_path / "out"
    settings = {"optimizer": "sgd", "lr": 2, "clip": 0.25, "global_batch": 5, "no_shuffle": True}
    run("train", out=out, epochs=1, tp=2, pp=2, dp=2, **settings, **flags)

    start = snapshot(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=2)
    for step, (line, batch) in enumerate(zip(read_metrics(out), tokens.split(5), strict=True)):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25).item()
        optimizer.step()
        assert norm > 0.25
        assert (line["step"], line["lr"]) == (step + 1, 2)
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-5)
        assert line["grad_norm"] == pytest.approx(norm, rel=1e-4)
        speed = batch[:, 1:].numel() / line["step_seconds"]
        assert line["tokens_per_second"] == pytest.approx(speed, rel=1e-4)
    assert_same_update(start, model, out, 1e-4)


@pytest.mark.parametrize("kernels", ["tuned", "portable"])
def test_adamw_with_decay_and_a_schedule(tmp_path, kernels):
    model = make_model("qwen2")
    tokens, flags = prepare(tmp_path, model, samples=10)
    out = tmp_path / "out"
    # A large epsilon keeps Adam from magnifying the rounding of gradients near zero.
    adam = {"adam_beta1": 0.8, "adam_beta2": 0.9, "adam_eps": 1e-3, "weight_decay": 0.5}
    rate = {"lr": 0.02, "warmup": 2, "lr_schedule": "cosine", "clip": 0}
    layout = {"tp": 2, "kernels": kernels, "global_batch": 2, "no_shuffle": True}
    run("train", out=out, steps=5, **adam, **rate, **layout, **flags)

    start = snapshot(model)
    groups = [
        {
            "params": [each for each in model.parameters() if each.ndim == ndim],
            "weight_decay": decay,
        }
        for ndim, decay in ((1, 0), (2, 0.5))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.8, 0.9), eps=1e-3)
    rates = [0.01, 0.02, 0.02, 0.015, 0.005]
    for batch, lr in zip(tokens.split(2), rates, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = lr
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
    assert [line["lr"] for line in read_metrics(out)] == pytest.approx(rates)
    assert_same_update(start, model, out, 1e-4)


def test_the_seed_alone_decides_a_shuffled_run_from_random_weights(tmp_path):
    _, flags = prepare(tmp_path, make_model("llama"), samples=7)
    flags |= {"model": tmp_path / "model/config.json", "global_batch": 3, "steps": 6}

    def train(name, **more):
        run("train", out=tmp_path / name, optimizer="sgd", lr=0.1, **flags, **more)
        losses = [line["loss"] for line in read_metrics(tmp_path / name)]
        return losses, (tmp_path / name / "model.safetensors").read_bytes()

    split = train("split", tp=2, dp=3, threads=2)
    assert train("again", tp=2, dp=3, threads=2) == split
    assert train("alone")[0] == pytest.approx(split[0], rel=1e-6)
    assert train("reseeded", seed=1)[0] != pytest.approx(split[0], rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_weights_return_in_their_own_type_and_bits(tmp_path, dtype):
    _, flags = prepare(tmp_path, make_model("gpt2").to(dtype), samples=2)
    run("train", out=tmp_path / "out", lr=0, tp=3, pp=2, **flags)
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("model", "out"))
    assert before.keys() == after.keys()
    assert all(after[name].dtype == dtype and after[name].equal(before[name]) for name in before)


def test_bf16_keeps_updates_too_small_for_bf16_and_computes_with_the_new_weights(tmp_path):
    _, flags = prepare(tmp_path, make_model("qwen3"), samples=4)
    flags |= {"optimizer": "sgd", "global_batch": 4, "micro_batch": 1, "tp": 2, "clip": 0}
    start = snapshot(load_model(tmp_path / "model"))
    for precision in ("fp32", "bf16"):
        run("train", out=tmp_path / precision, precision=precision, lr=5e-3, steps=12, **flags)
    assert_same_update(start, load_model(tmp_path / "fp32"), tmp_path / "bf16", 0.05)
    wide, narrow = (read_metrics(tmp_path / name) for name in ("fp32", "bf16"))
    fall = wide[0]["loss"] - wide[-1]["loss"]
    assert narrow[0]["loss"] - narrow[-1]["loss"] == pytest.approx(fall, rel=0.2)


def test_mfu_and_peak_memory_are_logged(tmp_path):
    model = make_model("qwen3")
    _, flags = prepare(tmp_path, model, samples=2)
    result = run("train", out=tmp_path / "out", peak_tflops=0.5, pp=2, **flags)
    (line,) = read_metrics(tmp_path / "out")
    matrices = sum(each.numel() for each in model.parameters() if each.ndim == 2)
    flops = 42 * (6 * matrices + 3 * 12 * 11 * 9 * 6)  # 3 layers; 11 keys a query, on average.
    assert line["mfu"] == pytest.approx(flops / line["step_seconds"] / 0.5e12, rel=0.01)
    assert 1e7 < line["peak_memory_bytes"] <= result["peak_memory_bytes"] < 1e10


def test_eval(tmp_path):
    model = make_model("mistral")
    tokens, flags = prepare(tmp_path, model, samples=13)
    loss = loss_of(model, tokens).item()
    for layout in ({}, {"tp": 2, "pp": 2, "dp": 2, "global_batch": 3}):
        expected = {"loss": loss, "perplexity": math.exp(loss), "tokens": 13 * 21}
        assert run("eval", **flags, **layout) == pytest.approx(expected, rel=1e-5)


def assistant_loss(model, tokenizer, conversations):
    """Each conversation alone, with the loss on what follows each generation prompt."""
    total, count = 0, 0
    for messages in conversations:

        def ids(turns, **options):
            return tokenizer.apply_chat_template(turns, return_dict=False, **options)

        whole = torch.tensor(ids(messages))
        logits = model(whole[None]).logits[0]
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                first = len(ids(messages[:index], add_generation_prompt=True))
                end = len(ids(messages[: index + 1])) - 1  # The newline after the turn's end.
                total += cross_entropy(
                    logits[first - 1 : end - 1], whole[first:end], reduction="sum"
                )
                count += end - first
    return total / count


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_packed_conversations_train_as_if_each_were_alone(tmp_path, family):
    context = {"n_positions" if family == "gpt2" else "max_position_embeddings": 256}
    model = make_model(family, vocab_size=509, **context)
    shutil.copytree(TINY, tmp_path / "model")
    model.save_pretrained(tmp_path / "model")
    lines = sorted(DEMO_DATA.read_text().splitlines(), key=len)[::-15]
    (tmp_path / "chats.jsonl").write_text("\n".join(lines))
    out = tmp_path / "out"
    flags = {"model": tmp_path / "model", "data": tmp_path / "chats.jsonl", "seq_len": 256}
    run("train", out=out, optimizer="sgd", lr=1, clip=0, global_batch=99, tp=2, dp=2, **flags)

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    loss = assistant_loss(model, tokenizer, [json.loads(line)["messages"] for line in lines])
    start = snapshot(model)
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert read_metrics(out)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_same_update(start, model, out, 1e-4)


def test_config_file_validation_data_and_another_chat_template(tmp_path):
    (tmp_path / "job.toml").write_text(
        f'model = "{TINY}/config.json"\ndata = ["{DEMO_DATA}"]\neval-data = "{DEMO_DATA}"\n'
        "steps = 9\neval_every = 2\nglobal-batch-size = 1\nno-shuffle = true\n"
    )
    out, template = tmp_path / "out", ROOT / "examples/plain-chat.jinja"
    result = run("train", config=tmp_path / "job.toml", steps=3, out=out, chat_template=template)
    assert [line["step"] for line in read_metrics(out) if "eval_loss" in line] == [2, 3]
    assert run("eval", model=out, data=DEMO_DATA)["loss"] == pytest.approx(result["eval_loss"])
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == template.read_text()


def test_show_sample_alone_trains_nothing():
    result = attempt("train", model=TINY / "config.json", data=DEMO_DATA, show_sample=2)
    assert result.returncode == 0
    assert result.stdout.count("Sample ") == 2
    assert "trained |Keep the light burning.<|end|>" in result.stdout


def test_tokenize_command(tmp_path):
    text = "Trim the wick — twice."
    expected = transformers.AutoTokenizer.from_pretrained(TINY)(text)["input_ids"]
    assert run("tokenize", model=TINY, text=text) == {"token_ids": expected}
    (tmp_path / "text.txt").write_text(text)
    flags = {"model": TINY, "data": tmp_path / "text.txt", "out": tmp_path / "corpus"}
    assert run("tokenize", **flags)["tokens"] == len(expected) + 1
    assert attempt("tokenize", **flags).returncode == 2
    flags = {"model": TINY / "config.json", "seq_len": len(expected)}
    assert run("eval", data=tmp_path / "corpus", **flags) == run(
        "eval", data=tmp_path / "text.txt", **flags
    )


def test_the_demo_says_that_it_has_no_network_and_trains_from_scratch(tmp_path):
    settings = {
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_CACHE": str(tmp_path / "empty"),
    }
    environment = os.environ | settings | {"SHARDWRIGHT_DEMO_OUT": str(tmp_path / "out")}
    demo = subprocess.run(
        ROOT / "examples/demo.sh", env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "from scratch" in demo.stderr
    losses = [line["eval_loss"] for line in read_metrics(tmp_path / "out") if "eval_loss" in line]
    assert losses[-1] < losses[0] < math.log(509)
