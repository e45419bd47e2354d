"""Saving, resuming and exporting, and what damage does to them."""

import json
import os
import shutil
import signal

import pytest
import torch
from jobs import PATIENCE, Background, small_job, steps_done, wait_for, weights_of
from models import (
    assert_same_update,
    attempt,
    command,
    load_model,
    make_model,
    read_metrics,
    run,
    snapshot,
)
from safetensors.torch import load_file

# An epoch is under three steps, so both halves of a run cross the end of one.
COURSE = {"steps": 8, "lr_schedule": "cosine", "warmup": 2, "dropout": 0.1}
SAVING = {"save_every": 4}


@pytest.fixture
def job(tmp_path):
    return small_job(tmp_path) | COURSE


def checkpoint(job, step):
    return job["out"] / "checkpoints" / f"step-{step:08}"


def checkpoint_names(job):
    return sorted(entry.name for entry in (job["out"] / "checkpoints").iterdir())


def stopped_halfway(job, folder):
    """The same job in another folder, as if it had been killed just before its last save."""
    shutil.copytree(checkpoint(job, 4), checkpoint({"out": folder}, 4))
    shutil.copy(job["out"] / "metrics.jsonl", folder)
    return job | {"out": folder, "resume": True}


def course_of(out):
    names = ("step", "loss", "grad_norm", "lr", "samples")
    return [[line[name] for name in names] for line in read_metrics(out)]


@pytest.mark.parametrize(
    "flags",
    [
        {"optimizer": "adamw", "tp": 2, "pp": 2},
        {"optimizer": "lamb", "dp": 3, "zero": 3, "precision": "bf16"},
        {"optimizer": "sgd", "rampup_batch_size": "1,1,9", "eval_split": 0.2},
    ],
    ids=lambda flags: flags["optimizer"],
)
def test_resuming_gives_the_same_bits(job, tmp_path, flags):
    whole = run("train", **job, **flags, **SAVING)
    rest = stopped_halfway(job, tmp_path / "rest")
    resumed = attempt("train", json=True, **rest, **flags)
    assert "resuming from" in resumed.stderr and "warning" not in resumed.stderr
    assert weights_of(rest["out"]) == weights_of(job["out"])
    assert course_of(rest["out"]) == course_of(job["out"])
    for name in ("steps", "tokens", "loss", "initial_eval_loss", "eval_loss"):
        assert json.loads(resumed.stdout).get(name) == whole.get(name)


@pytest.mark.parametrize(
    "family, before, after",
    [
        ("llama", {"tp": 2, "pp": 2}, {"dp": 3, "zero": 3}),
        ("gpt2", {"tp": 2, "dp": 2, "zero": 1}, {"tp": 4, "sp": True}),
        ("qwen3", {"pp": 2, "schedule": "dualpipe"}, {}),
        ("mistral", {}, {"tp": 3, "pp": 2, "schedule": "zb-v"}),
    ],
)
def test_resuming_under_another_layout_agrees_to_rounding(tmp_path, family, before, after):
    # A larger epsilon, or Adam would blow up the rounding of gradients that are truly zero.
    job = small_job(tmp_path, family) | COURSE | {"adam_eps": 1e-4}
    run("train", **job, **before, **SAVING)
    rest = stopped_halfway(job, tmp_path / "rest")
    assert "resuming from" in attempt("train", **rest, **after).stderr
    assert_same_update(snapshot(make_model(family)), load_model(job["out"]), rest["out"], 1e-4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_the_step_that_was_reached(job, tmp_path, number):
    job |= {"pp": 2, "lr_schedule": "constant", "resume": True}
    with Background(command("train", **job | {"steps": 10**8})) as head:
        wait_for(lambda: steps_done(job["out"]) > 2)
        head.send_signal(number)
        assert head.wait(PATIENCE) == -number
        reached = steps_done(job["out"])
        assert f"from step {reached}, run the same command with --resume" in head.log()
    assert checkpoint_names(job) == [checkpoint(job, reached).name]
    job["steps"] = reached + 2
    run("train", **job)
    run("train", **job | {"out": tmp_path / "whole"})
    assert weights_of(job["out"]) == weights_of(tmp_path / "whole")


def test_only_the_newest_are_kept_and_only_overwrite_drops_them(job):
    run("train", save_every=1, keep_checkpoints=3, **job)
    assert checkpoint_names(job) == [checkpoint(job, step).name for step in (6, 7, 8)]
    finished = weights_of(job["out"])
    for flags, remedy in (
        ({}, "--resume"),
        ({"resume": True, "steps": 5}, "raise --steps"),
        ({"resume": True, "model": job["out"]}, "the --model that it was trained from"),
        ({"resume": True, "optimizer": "sgd"}, "export"),
    ):
        refused = attempt("train", **job | flags)
        assert refused.returncode == 2 and remedy in refused.stderr
    assert run("train", resume=True, **job)["steps"] == 8
    assert weights_of(job["out"]) == finished
    changed = attempt("train", resume=True, **job | {"steps": 9, "lr": 0.5})
    assert changed.returncode == 0 and "--lr is 0.5 now, but 0.01 in the" in changed.stderr
    run("train", overwrite=True, **job)
    assert checkpoint_names(job) == []


def test_a_checkpoint_is_safetensors_in_the_coordinates_of_full_tensors(tmp_path):
    job = small_job(tmp_path, "gpt2") | COURSE
    run("train", tp=2, dp=2, zero=2, **job, **SAVING)
    manifest = json.loads((checkpoint(job, 8) / "manifest.json").read_text())
    assert manifest["version"] == 1
    expected = load_file(job["out"] / "model.safetensors")
    rebuilt = {name: torch.zeros(shape) for name, shape in manifest["shapes"].items()}
    for piece in manifest["pieces"]:
        name, (top, bottom), (left, right) = piece["tensor"], piece["rows"], piece["columns"]
        arrays = load_file(checkpoint(job, 8) / piece["file"])
        matrix = rebuilt[name].view(len(rebuilt[name]), -1)
        matrix[top:bottom, left:right] += arrays[f"weight/{name}[{top}:{bottom},{left}:{right}]"]
    torch.testing.assert_close(rebuilt, expected, rtol=0, atol=0)


def test_export_needs_nothing_but_the_checkpoint(job, tmp_path):
    make_model("llama").to(torch.bfloat16).save_pretrained(job["model"])
    run("train", tp=2, pp=2, **job, **SAVING)
    shutil.rmtree(job["model"])
    out = tmp_path / "exported"

    def export(source, *more):
        with Background(["shardwright", "export", source, "--out", out, "--json", *more]) as head:
            return head.wait(PATIENCE) == 0 and head.result()["step"]

    assert export(checkpoint(job, 4)) == 4
    load_model(out)
    assert not export(job["out"])
    assert export(job["out"], "--overwrite") == 8
    for file in out.iterdir():
        assert file.read_bytes() == (job["out"] / file.name).read_bytes()


def flip_bit(path, place):
    contents = bytearray(path.read_bytes())
    contents[place] ^= 1
    path.write_bytes(contents)


SHARD = "shard-00001.safetensors"


@pytest.mark.parametrize(
    "name, damage, word",
    [
        (SHARD, lambda path: os.truncate(path, 30000), "truncated"),
        (SHARD, lambda path: flip_bit(path, -5), "checksum"),
        (SHARD, lambda path: flip_bit(path, 40), "checksum"),
        (SHARD, os.remove, "missing"),
        ("manifest.json", lambda path: flip_bit(path, 500), "checksum"),
        ("model/config.json", lambda path: flip_bit(path, 20), "checksum"),
    ],
)
def test_damage_is_named_and_the_checkpoint_before_it_serves(job, tmp_path, name, damage, word):
    run("train", tp=2, **job, **SAVING)
    expected = weights_of(job["out"])
    damaged = checkpoint(job, 8) / name
    damage(damaged)
    with Background(["shardwright", "export", job["out"], "--out", tmp_path / "new"]) as export:
        assert str(damaged) in export.error(2) and word in export.error(2)
    assert not (tmp_path / "new" / "config.json").exists()

    alone = tmp_path / "alone"
    shutil.copytree(checkpoint(job, 8), checkpoint({"out": alone}, 8))
    refused = attempt("train", resume=True, **job | {"out": alone})
    assert refused.returncode == 2 and "no older checkpoint" in refused.stderr

    with Background(command("train", resume=True, tp=2, **job)) as head:
        assert str(damaged) in head.error(0) and word in head.error(0)
    assert weights_of(job["out"]) == expected
    assert checkpoint_names(job) == ["step-00000004", "step-00000008.damaged"]


def test_a_full_disk_leaves_the_last_checkpoint(job, tmp_path, cluster):
    job |= {"tp": 2, **SAVING}
    run("train", **job)
    size = sum(file.stat().st_size for file in checkpoint(job, 4).rglob("*"))
    disk = tmp_path / "disk"
    cluster[0].run(f"mkdir {disk}; mount -t tmpfs -o size={size * 3 // 2} disk {disk}")
    words = command("train", resume=True, **job | {"out": disk})
    error = cluster[0].start(words).error(1)
    for part in ("cannot save step 8", "No space left", "from step 4"):
        assert part in error
    assert cluster[0].run(f"ls -A {disk}/checkpoints") == "step-00000004\n"
    cluster[0].run(f"mount -o remount,size={size * 4} {disk}")
    assert cluster[0].start(words).wait(PATIENCE) == 0
    cluster[0].run(f"cmp {disk}/model.safetensors {job['out']}/model.safetensors")
