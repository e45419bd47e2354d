"""--precision fp8 and --fp8-communication, through the command line."""

import json

import pytest
from jobs import small_job, weights_of
from models import attempt, make_model, prepare, read_metrics, relative_error, run
from safetensors.torch import load_file

HIDDEN, LAYERS, TOKENS, SAMPLES = 36, 3, 21, 2


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """Returns a function that runs `verify`, and gives its report and its gradients."""
    folder = tmp_path_factory.mktemp("fp8")
    _, job = prepare(folder, make_model("llama"), samples=SAMPLES)
    job |= {"precision": "fp8", "global_batch": SAMPLES, "micro_batch": 1, "threads": 1}

    def verify(**flags):
        file = tmp_path_factory.mktemp("step") / "gradients.safetensors"
        return run("verify", save_gradients=file, **job | flags), load_file(file)

    return verify


def worst_error(actual, expected):
    return max(relative_error(actual[name], expected[name]) for name in expected)


def test_layouts_that_keep_the_products_whole_round_as_one_rank(step):
    report, alone = step()
    assert report["tolerance"] == 2 * report["worst_relative_error"]
    # E4M3 has four bits fewer than bf16, but not everything is rounded to it.
    bf16_error = step(precision="bf16")[0]["worst_relative_error"]
    assert 4 < report["worst_relative_error"] / bf16_error < 16
    _, split = step(pp=2, schedule="zb-v", dp=2, zero=3, recompute="full")
    assert worst_error(split, alone) < 1e-6


def test_fp8_communication_halves_the_layers_gathers_and_only_rounds_weight_gradients_again(step):
    layout = {"tp": 3, "sp": True, "strict_transport": True}
    wide, expected = step(**layout)
    narrow, actual = step(**layout, fp8_communication=True)

    # Each attention and MLP gathers its input, its output's gradient, and its input again.
    rows = SAMPLES * 2 * LAYERS * 3 * TOKENS // 3
    before, after = (each["traffic"].pop("tensor.all_gather") for each in (wide, narrow))
    assert before["bytes"] - after["bytes"] == rows * (2 * HIDDEN - (HIDDEN + 1))
    assert narrow["traffic"] == wide["traffic"]

    assert narrow["loss"] == wide["loss"]
    assert all(actual[name].equal(expected[name]) for name in expected if "_proj" not in name)
    assert worst_error(actual, expected) < 0.0265  # What one rounding does.


def test_fp8_communication_halves_the_rows_that_are_dispatched(step, tmp_path):
    # With every expert chosen, each token goes to both ranks, and no rounding changes a choice.
    chosen = 5
    make_model("mixtral", num_experts_per_tok=chosen).save_pretrained(tmp_path)
    layout = {"model": tmp_path, "ep": 2, "strict_transport": True}
    wide, expected = step(**layout)
    narrow, actual = step(**layout, fp8_communication=True)

    rows = LAYERS * 2 * TOKENS * 2  # To two ranks, in forward and in backward.
    before, after = (each["traffic"]["experts.all_to_all"]["bytes"] for each in (wide, narrow))
    assert before == rows * (2 * 2 * HIDDEN + 2 * chosen * 4)  # Both ways, and the fp32 notes.
    assert before - after == rows * (2 * HIDDEN - (HIDDEN + 1))
    assert narrow["loss"] == wide["loss"]
    assert all(actual[name].equal(expected[name]) for name in expected if ".experts." not in name)
    assert worst_error(actual, expected) < 0.0265


def test_a_run_says_what_it_is_for_resumes_to_the_bit_and_evaluates_alike(tmp_path):
    job = small_job(tmp_path) | {"precision": "fp8", "steps": 4, "save_every": 2}
    whole = attempt("train", json=True, eval_data=job["data"], **job)
    assert "in fp8" in whole.stderr and "for checking, not speed" in whole.stderr
    weights, losses = weights_of(job["out"]), [line["loss"] for line in read_metrics(job["out"])]

    inputs = {name: job[name] for name in ("data", "seq_len", "precision", "global_batch")}
    measured = run("eval", model=job["out"], threads=1, **inputs)["loss"]
    assert measured == pytest.approx(json.loads(whole.stdout)["eval_loss"], rel=1e-9)

    def resume(**changes):
        (job["out"] / "checkpoints/step-00000004").rename(tmp_path / f"last-{len(changes)}")
        result = attempt("train", resume=True, **job | changes)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert "warning" not in resume()
    assert weights_of(job["out"]) == weights
    log = resume(precision="bf16")
    assert "--precision is bf16 now, but fp8 in the checkpoint" in log and "checking" not in log
    assert read_metrics(job["out"])[2]["loss"] != losses[2]


def test_fp8_communication_warns_where_nothing_is_gathered(tmp_path):
    _, inputs = prepare(tmp_path, make_model("gpt2"), samples=1)
    result = attempt("eval", precision="fp8", fp8_communication=True, **inputs)
    assert result.returncode == 0 and "--fp8-communication saves nothing" in result.stderr


@pytest.mark.parametrize("name", ["generate", "serve"])
def test_serving_refuses_it(name, tmp_path):
    result = attempt(name, model=tmp_path, precision="fp8")
    assert result.returncode == 2 and "--precision" in result.stderr
