"""Schedules, sequence parallelism, ZeRO and recomputation, through the command line."""

import json
from xml.etree import ElementTree

import pytest
import torch
from models import (
    assert_same_update,
    attempt,
    loss_of,
    make_model,
    prepare,
    read_metrics,
    run,
    snapshot,
)

# Idle time and peak activations on 4 ranks with 8 microbatches, from the papers' formulas.
PUBLISHED = {
    "gpipe": (9, 8),
    "1f1b": (9, 4),
    "interleaved": (4.5, 5.5),
    "zb-h1": (3, 4),
    "zb-v": (1.5, 4),
    "dualpipe": (2, 5),
    "dualpipe-v": (3, 4.5),
}


@pytest.mark.parametrize("schedule", PUBLISHED)
def test_pipeline_reports_and_draws(tmp_path, schedule):
    flags = {"schedule": schedule, "pp": 4, "microbatches": 8, "costs": "1,1,1", "tp": 2}
    result = run("pipeline", svg=tmp_path / "drawing.svg", **flags)
    assert (result["idle"], result["peak_activations"]) == PUBLISHED[schedule]

    actions = [action for rank in result["order"] for action in rank]
    titles = ElementTree.parse(tmp_path / "drawing.svg").findall(".//{*}title")
    assert [title.text for title in titles] == actions
    rows = [row for row in attempt("pipeline", **flags).stdout.splitlines() if row[:4] == "rank"]
    assert "".join(rows).count("|") == len(actions)
    cells = "".join(row[9:] for row in rows)
    assert cells.count(".") / len(cells) == pytest.approx(result["idle_share"], abs=0.005)


@pytest.mark.parametrize("schedule", PUBLISHED)
def test_the_trace_shows_the_schedule_that_was_named(tmp_path, schedule):
    _, flags = prepare(tmp_path, make_model("llama"), samples=10)
    layout = {"schedule": schedule, "pp": 2, "tp": 2}
    trace, out = tmp_path / "trace.json", tmp_path / "out"
    run("train", out=out, trace=trace, global_batch=5, micro_batch=1, **layout, **flags)
    order = run("pipeline", microbatches=5, **layout)["order"]
    spans = [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == "X"]

    for step, line in enumerate(read_metrics(out), 1):
        mine = [span for span in spans if span["args"]["step"] == step]
        for rank in range(4):
            computed = [span for span in mine if span["pid"] == rank and span["cat"] == "compute"]
            assert [span["name"] for span in computed] == [*order[rank // 2], "update"]
        for part in ("communication", "idle"):
            shown = sum(span["dur"] for span in mine if span["cat"] == part) / 4e6
            assert 0 < shown <= line[f"{part}_seconds"] * 1.001
        assert line["compute_seconds"] > 0

    # The ranks share one clock: a stage starts after the one before has ended.
    first, second = (
        next(span for span in spans if (span["name"], span["pid"]) == place)
        for place in (("F0.0", 0), ("F1.0", 2))
    )
    assert second["ts"] >= first["ts"] + first["dur"]


def test_a_trace_replaces_only_a_trace(tmp_path):
    _, flags = prepare(tmp_path, make_model("llama"), samples=2)
    flags |= {"out": tmp_path / "out", "overwrite": True, "steps": 3}
    data = flags["data"].read_bytes()
    for taken in (flags["data"], flags["out"] / "metrics.jsonl"):
        result = attempt("train", trace=taken, **flags)
        assert result.returncode == 2 and "name another file" in result.stderr
    assert flags["data"].read_bytes() == data

    for steps in (3, 2):
        run("train", trace=tmp_path / "trace.json", trace_steps=steps, **flags)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        assert sum(event["name"] == "update" for event in events) == steps


def test_zero_keeps_the_same_bits_over_several_steps_in_bf16(tmp_path):
    """A sum of two replicas has no order, and without clipping no norm enters the update."""
    _, flags = prepare(tmp_path, make_model("qwen2"), samples=8)
    flags |= {"precision": "bf16", "dp": 2, "clip": 0, "lr": 0.01, "global_batch": 2}
    losses = []
    for zero in (0, 1, 3):
        run("train", out=tmp_path / str(zero), zero=zero, **flags)
        losses.append([line["loss"] for line in read_metrics(tmp_path / str(zero))])
    assert losses == [losses[0]] * 3


def test_lamb_with_a_batch_ramp_against_the_papers_update(tmp_path):
    model = make_model("gpt2")
    tokens, flags = prepare(tmp_path, model, samples=14)
    out = tmp_path / "out"
    lamb = {"optimizer": "lamb", "lr": 0.05, "adam_eps": 1e-2, "weight_decay": 0.1, "clip": 0}
    batch = {"global_batch": 5, "rampup_batch_size": "1,2,4", "no_shuffle": True}
    run("train", out=out, tp=2, pp=2, dp=2, zero=3, sp=True, **lamb, **batch, **flags)
    sizes = [1, 1, 3, 5, 4]
    assert [line["samples"] for line in read_metrics(out)] == sizes

    # PyTorch's AdamW gives the direction, and each tensor's step is then scaled to its norm.
    start = snapshot(model)
    groups = [
        {"params": [weight], "weight_decay": 0.1 if weight.ndim == 2 else 0}
        for weight in model.parameters()
    ]
    adam = torch.optim.AdamW(groups, lr=1, eps=1e-2)
    for samples in tokens.split(sizes):
        adam.zero_grad()
        loss_of(model, samples).backward()
        before = snapshot(model)
        adam.step()
        for name, weight in model.named_parameters():
            direction = weight.data - before[name]
            weight.data = before[name] + direction * (0.05 * before[name].norm() / direction.norm())
    assert_same_update(start, model, out, 1e-4)


def test_dropout_changes_training_but_not_validation_nor_with_the_layout(tmp_path):
    _, flags = prepare(tmp_path, make_model("gpt2"), samples=4)
    flags |= {"eval_data": flags["data"], "global_batch": 4, "steps": 2, "lr": 0}
    flags |= {"no_shuffle": True}

    def train(name, **more):
        result = run("train", out=tmp_path / name, **flags, **more)
        return [line["loss"] for line in read_metrics(tmp_path / name)], result["eval_loss"]

    plain, validation = train("plain")
    dropped, dropped_validation = train("dropped", dropout=0.2)
    split = {"tp": 2, "sp": True, "pp": 2, "dp": 2, "zero": 3, "schedule": "dualpipe"}
    split_dropped, split_validation = train("split", dropout=0.2, recompute="full", **split)
    assert plain[0] == plain[1]
    assert len({plain[0], *dropped}) == 3
    assert split_dropped == pytest.approx(dropped, rel=1e-6)
    assert [dropped_validation, split_validation] == pytest.approx([validation] * 2, rel=1e-6)


@pytest.mark.parametrize(
    "flags, words",
    [
        ({"schedule": "dualpipe", "pp": 3}, ["even --pp", "--pp 2 or --pp 4", "dualpipe-v"]),
        ({"schedule": "zb-h1", "pp": 2, "chunks": 2}, ["--chunks 2", "interleaved"]),
        ({"schedule": "zb-v", "pp": 5}, ["10 stages", "--pp 4 or less"]),
        ({"zero_group": 2, "dp": 2}, ["--zero-group needs --zero"]),
        ({"zero": 1, "zero_group": 3, "dp": 2}, ["--zero-group 3", "--dp 2"]),
        ({"tp": 2, "sp": True, "no_scatter_gather": True}, ["--no-scatter-gather", "--sp"]),
        ({"rampup_batch_size": "8,1,10"}, ["below --global-batch 8"]),
        ({"rampup_batch_size": "2,1"}, ["START,INCREMENT,SAMPLES"]),
        ({"trace": "no/such/folder/trace.json"}, ["cannot write no/such/folder/trace.json"]),
    ],
)
def test_refusals_name_what_would_work(tmp_path, flags, words):
    _, inputs = prepare(tmp_path, make_model("llama"), samples=2)
    result = attempt("train", out=tmp_path / "out", **inputs, **flags)
    assert result.returncode == 2
    assert [word for word in words if word not in result.stderr] == []
    assert not (tmp_path / "out/config.json").exists()
