import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors
import safetensors.torch
import torch
from torch._inductor.exc import GPUTooOldForTriton, TritonMissing

from tpcnet import TPCNetError
from tpcnet.bench.ablations import ABLATIONS
from tpcnet.core.config import COLOUR_SPACES
from tpcnet.model import load_checkpoint
from tpcnet.model.checkpoint import weights_digest
from tpcnet.model.layers import Down
from tpcnet.training import loop
from tpcnet.training.job import Job
from tpcnet.training.learner import Learner, SlicedPairs, fresh_model, has_fast_bf16
from tpcnet.training.recipe import PRESETS, Recipe
from tpcnet.training.state import load_state


def digest(folder):
    return weights_digest(load_checkpoint(Path(folder, "last.safetensors")))


def test_made_samples_can_join_a_preset_that_has_none(cli, small_run):
    finetune = [*small_run, "--preset", "finetune", "--steps", 2]
    assert cli(*finetune, "-o", "real").status == 0
    assert cli(*finetune, "--made-share", 1, "-o", "made").status == 0
    assert digest("made") != digest("real")


@pytest.mark.parametrize("option", ["--made-share", "--validation-share"])
def test_a_share_given_in_percent_is_refused(cli, small_run, option):
    result = cli(*small_run, "--steps", 2, option, 10)
    assert result.status == 2
    assert "from 0 to 1" in result.err


def test_a_run_learns_and_leaves_weights_curves_and_samples(cli, small_run):
    result = cli(*small_run, "--steps", 60, "-o", "run")
    assert result.status == 0, result.err
    assert "training on 5 pairs, with 1 held out" in result.err
    made = {path.name for path in Path("run").iterdir()}
    assert made >= {"last.safetensors", "best.safetensors", "curves.png", "samples.jpg"}
    scores = {}
    for model in ("first.safetensors", "run/last.safetensors"):
        cli(
            "eval",
            "data",
            "--model",
            model,
            "--backend",
            "torch",
            "--precision",
            "fp32",
            "--metrics",
            "psnr",
            "--json",
            "s.json",
        )
        scores[model] = json.loads(Path("s.json").read_text())["mean"]["psnr"]
    assert scores["run/last.safetensors"] > scores["first.safetensors"] + 2

    with safetensors.safe_open("run/state.safetensors", "pt") as file:
        assert json.loads(file.metadata()["tpcnet_training"])["format_version"] == 1
    refused = cli(*small_run, "--steps", 60, "-o", "run", "--seed", 5)
    assert "differs in seed" in refused.err


@pytest.mark.slow
def test_killed_and_resumed_it_gives_the_same_weights(cli, small_run):
    arguments = [*map(str, small_run), "--steps", "24"]
    assert cli(*arguments, "-o", "straight").status == 0
    command = [sys.executable, "-m", "tpcnet", *arguments, "-o", "killed", "--save-every", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        state = Path("killed/state.safetensors")
        while process.poll() is None and not (
            state.exists() and load_state(state).progress.step > 3
        ):
            time.sleep(0.05)
        process.kill()
    assert 3 < load_state(state).progress.step < 24
    assert "paused at step" in cli(*arguments, "-o", "killed", "--pause-after", 1e-9).out
    assert cli(*arguments, "-o", "killed").status == 0
    assert digest("killed") == digest("straight")


def test_a_run_resumes_after_its_data_folder_was_renamed(cli, small_run, data):
    assert cli(*small_run, "--steps", 2, "-o", "run").status == 0
    moved = data.rename(data.with_name("moved"))
    arguments = [moved if str(each) in (str(data), data.name) else each for each in small_run]
    result = cli(*arguments, "--steps", 4, "-o", "run")
    assert result.status == 0, result.err
    assert "from step 2" in result.err


def test_a_state_from_release_0_1_resumes(cli, small_run):
    assert cli(*small_run, "--steps", 2, "-o", "run").status == 0
    with safetensors.safe_open(path := "run/state.safetensors", "pt") as file:
        description = json.loads(file.metadata()["tpcnet_training"])
    since = "rms", "made_share", "first_temperature", "upright", "crop_draws", "exposure_spread"
    for newer in (*since, "photo_share", "vary_footage"):
        del description["recipe"][newer]
    tensors = {name: value.clone() for name, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(tensors, path, {"tpcnet_training": json.dumps(description)})
    assert "from step 2" in cli(*small_run, "--steps", 3, "-o", "run").err


def test_the_shipped_preset_sharpens_attention_and_learns(tiny_config):
    model, dark = fresh_model(tiny_config(), 0), torch.rand(2, 3, 32, 32) / 8
    learner = Learner(model, PRESETS["shipped"], torch.device("cpu"), bf16=False, compiled=False)
    assert learner.average.middle.dcgt.attention.temperature.min() == 3
    losses = [learner.step(dark, 7 * dark, step, 2e-3) for step in range(6)]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_two_processes_under_torchrun_learn_from_both_batches_and_resume(cli, small_run):
    def torchrun(*arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        launcher += [
            "--rdzv-backend",
            "c10d",
            "--rdzv-endpoint",
            "127.0.0.1:0",
            "--local-addr",
            "127.0.0.1",
        ]
        command = [*launcher, "-m", "tpcnet", *map(str, [*small_run, "--steps", 4, *arguments])]
        loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | loopback)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert torchrun("-o", "two").count("trained 4 steps") == 1
    torchrun("-o", "pieces", "--pause-after", 1e-9)
    torchrun("-o", "pieces")
    assert digest("pieces") == digest("two")
    cli(*small_run, "--steps", 4, "-o", "one")
    one, two = (
        load_checkpoint(f"{name}/last.safetensors").embed_colour.weight for name in ("one", "two")
    )
    assert (one - two).abs().max() > 1e-4


def test_the_schedule_fits_itself_to_a_time_budget(data, tmp_path, tiny_config, monkeypatch):
    rates, saves = [], []  # each step takes two seconds, and each save thirty
    clock = SimpleNamespace(monotonic=lambda: 2.0 * len(rates) + 30 * len(saves))
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop._Run, "_save", lambda run: saves.append(run.progress.step))
    monkeypatch.setattr(Learner, "step", lambda *call: rates.append(call[-1]) or 0.1)
    recipe = Recipe(minutes=2, crop=16, batch=1, validation_share=0)
    job = Job([data], tmp_path / "run", recipe, tiny_config(), compiled=False)
    progress = loop.train(job).progress
    assert len(saves) > 1
    assert (progress.step, progress.seconds) == (61, 120)  # the first step compiles
    assert max(rates) == recipe.learning_rate
    assert rates[-1] < 0.01 * recipe.learning_rate


def test_by_the_wall_clock_a_run_ends_on_time_with_its_saves(
    data, tmp_path, tiny_config, monkeypatch
):
    rates, saves = [], []  # starting takes forty seconds, each step one, and each save five
    clock = SimpleNamespace(monotonic=lambda: 40 * bool(rates) + len(rates) + 5 * len(saves))
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop._Run, "_save", lambda run: saves.append(run.progress.step))
    monkeypatch.setattr(Learner, "step", lambda *call: rates.append(call[-1]) or 0.1)
    recipe = Recipe(minutes=3, crop=16, batch=1, validation_share=0)
    loop.train(
        Job([data], tmp_path / "run", recipe, tiny_config(), compiled=False, wall_clock=True)
    )
    assert len(saves) > 2
    assert 178 <= clock.monotonic() <= 180
    assert rates[-1] < 0.01 * recipe.learning_rate


def test_pairs_and_unpaired_photos_come_from_one_archive(cli, small_run, data):
    archive = Path(shutil.make_archive("all", "zip", data.parent, data.name))
    arguments = ["train", archive / "data", *small_run[2:], "--preset", "shipped", "--steps", 2]
    result = cli(*arguments, "--photos", archive / "data/high", "-o", "with")
    assert result.status == 0, result.err
    assert "and on 5 photos, with 1 held out" in result.err
    assert "photos" in load_state(Path("with/state.safetensors")).progress.validations[-1]
    assert "differs in data" in cli(*arguments, "-o", "with").err
    archive.write_bytes(archive.read_bytes()[:500])
    assert "cannot unpack" in cli(*arguments, "-o", "cut").err


def test_a_retired_preset_still_runs(cli, small_run):
    assert cli(*small_run, "--preset", "finish", "--steps", 1).status == 0


def test_a_run_that_diverges_stops_and_says_so(data, tmp_path, tiny_config):
    model = fresh_model(tiny_config(), 0)
    next(part for part in model.modules() if isinstance(part, Down)).conv.weight.data *= 1e30
    recipe = Recipe(steps=50, crop=16, batch=1)
    with pytest.raises(TPCNetError, match="diverged"):
        loop.train(Job([data], tmp_path / "run", recipe, init_model=model, compiled=False))


@pytest.mark.slow
def test_without_a_compiler_the_remedy_is_named(small_run, tmp_path):
    arguments = [str(each) for each in small_run if each != "--no-compile"]
    bare = {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    command = [sys.executable, "-m", "tpcnet", *arguments, "--steps", "1"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | bare, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "--no-compile" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (TritonMissing(None), "working triton"),
        (GPUTooOldForTriton(SimpleNamespace(name="P100", major=6, minor=0), None), "P100"),
    ],
)
def test_without_triton_the_remedy_is_named(cli, small_run, monkeypatch, error, cause):
    def compile_for_a_gpu(*_, **__):
        raise error

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_for_a_gpu)
    result = cli(*(each for each in small_run if each != "--no-compile"), "--steps", 1)
    assert result.status == 1
    assert cause in result.err
    assert "pass --no-compile" in result.err


@pytest.mark.parametrize(("major", "expected"), [(7, False), (8, True), (9, True)])
def test_bf16_is_for_ampere_and_later(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)  # as a T4 says
    assert has_fast_bf16(torch.device("cuda")) is expected


def test_a_run_in_bf16_resumes_in_fp32_on_a_device_without_it(cli, small_run, monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *_: 0.1)  # emulated BF16 takes half a minute
    assert "in BF16" in cli(*small_run, "--steps", 1, "--precision", "bf16").err
    monkeypatch.setattr(loop, "has_fast_bf16", lambda _: False)
    result = cli(*small_run, "--steps", 2)
    assert result.status == 0
    assert "in FP32, from step 1" in result.err


def test_faults_are_named_before_training_starts(cli, small_run, data):
    Path("kept").mkdir()
    Path("kept/last.safetensors").touch()
    assert "already holds weights" in cli(*small_run, "-o", "kept").err
    (data / "high/3.png").unlink()
    result = cli(*small_run, "-o", "run")
    assert "3.png has no well-lit partner" in result.err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [{"without": without} for without, *_ in ABLATIONS.values()]
    + [{"colour_space": space} for space in COLOUR_SPACES[1:]],
    ids=str,
)
def test_every_variant_trains_all_of_its_weights(settings, tiny_config):
    model, dark = fresh_model(tiny_config(**settings), 0), torch.rand(2, 3, 32, 32) / 8
    before = {name: value.clone() for name, value in model.state_dict().items()}
    learner = Learner(
        model, Recipe(weight_decay=0), torch.device("cpu"), bf16=False, compiled=False
    )
    assert 0 < learner.step(dark, 7 * dark, 0, 1e-3) < 10
    assert not [name for name, value in model.state_dict().items() if value.equal(before[name])]


@pytest.mark.slow
def test_the_papers_preset_trains_with_all_four_losses(cli, data):
    result = cli(
        "train", data, "--preset", "paper", "--crop", 32, "--batch", 1, "--steps", 2, "--no-compile"
    )
    if "cannot download" in result.err and not os.environ.get("CI"):
        pytest.skip("needs VGG16 from huggingface.co")
    assert result.status == 0, result.err
    recipe = load_state(Path("runs/tpcnet/state.safetensors")).recipe
    assert (
        min(recipe.l1, recipe.edge, recipe.perceptual, recipe.ssim, recipe.colour_space_share) > 0
    )


def test_the_papers_schedule():
    rates = [PRESETS["paper"].rate_at(step, 15000, 10) for step in (0, 29, 7515, 14999)]
    assert rates == pytest.approx([2.5e-4 / 30, 2.5e-4, 1.25e-4, 1e-7], rel=1e-3)


def test_sliced_pairs_are_the_pair_downsampling(reference):
    features = torch.randn(2, 12, 6, 10)
    torch.testing.assert_close(
        SlicedPairs()(features), reference.rfe.block.attention.pairs(features)
    )
