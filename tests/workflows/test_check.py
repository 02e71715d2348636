"""`tpcnet check` in real processes. Faults are put into a real backend as each process starts."""

import getpass
import json
import multiprocessing
import os
import platform
import sys
from pathlib import Path

import pytest

from tpcnet.core.hardware import gpu_problem
from tpcnet.workflows import check
from tpcnet.workflows.check.report import Frame, anonymised

FAULTS = """
import ctypes, os, resource, signal, time
from pathlib import Path
from tpcnet.backends import onnxruntime, openvino

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sound, first_results = onnxruntime.OrtSession.run, []

def stuck_in_a_driver():
    time.sleep(600)

def run(self, batch):
    height = batch.shape[2]
    if height == 8:
        os.write(2, b"the driver's last words\\n")
        ctypes.string_at(0)
    if height == 16:
        return [sound(self, batch)[0] + 0.01]
    if height == 24:  # a replay that does nothing
        first_results.append(sound(self, batch))
        return first_results[0]
    if height == 32:
        raise RuntimeError(f"cannot open {Path.home()}/kernels")
    if height == 40 and not batch.any():
        return [batch * float("nan")]
    if height == 56:
        stuck_in_a_driver()
    return sound(self, batch)

onnxruntime.OrtSession.run = run
onnxruntime.precisions = lambda device: ("fp32",)
openvino.precisions = lambda device: os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def checked(cli, monkeypatch):
    def run(heights, *options):
        if heights:
            frames = [Frame((height, 40), in_floats=height != 16) for height in heights]
            monkeypatch.setattr(check, "FRAMES", frames)
        result = cli("check", "--json", "report.json", *options)
        return result, json.loads(Path("report.json").read_text())

    return run


@pytest.fixture
def faults(tmp_path, monkeypatch, root):
    if sys.platform != "linux":
        pytest.skip("the faults are Linux's")
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(root)]))


def outcomes(report):
    return [row["outcome"] for row in report["rows"]]


@pytest.mark.slow
def test_each_fault_costs_one_row(checked, faults):
    backends = "--backend", "openvino", "--backend", "onnxruntime"
    result, report = checked([8, 16, 24, 32, 40, 48], *backends)
    assert outcomes(report) == ["crashed", "crashed", "wrong", "wrong", "failed", "failed", "ok"]
    assert (result.status, report["passed"], report["finished"]) == (1, False, True)
    assert "FAILED: 1 ok, 6 failed" in result.out

    killed, crashed, wrong, _, failed, not_finite, sound = report["rows"]
    assert (killed["subject"], killed["frame"]) == ("openvino on cpu", None)
    assert "lack of memory" in killed["reason"]
    assert "Segmentation fault" in crashed["reason"]
    assert "the driver's last words" in crashed["output"]
    assert wrong["parity"]["largest"] == pytest.approx(0.01, abs=1e-3)
    assert failed["reason"] == "RuntimeError: cannot open <home>/kernels"
    assert any("<tpcnet>/backends/adapter.py" in line for line in failed["output"])
    assert "NaN" in not_finite["reason"]
    assert sound["parity"]["largest"] < 1e-4 < sound["times"]["median_ms"]
    assert f"{Path.home()}/" not in json.dumps(report)


@pytest.mark.slow
def test_a_hang_is_ended_and_located(checked, faults):
    result, report = checked([56, 48], "--backend", "onnxruntime", "--timeout", 15)
    assert (result.status, outcomes(report)) == (1, ["hung", "ok"])
    assert any("stuck_in_a_driver" in line for line in report["rows"][0]["output"])
    assert not multiprocessing.active_children()


def test_with_little_memory_a_smaller_frame_stands_in(checked, faults, monkeypatch):
    monkeypatch.setattr(check, "FRAMES", [Frame((1080, 1920), in_floats=False)])
    monkeypatch.setattr(check, "free_memory", lambda: 400_000_000)
    monkeypatch.setattr(check, "_STAND_IN_SIZES", [(720, 1280), (72, 128), (48, 64)])
    result, report = checked([], "--backend", "onnxruntime")
    assert result.status == 0
    assert [(row["frame"], row["outcome"]) for row in report["rows"]] == [
        ("1080x1920 uint8", "skipped"),
        ("72x128 uint8", "ok"),
    ]
    assert "0.4 GB is free" in result.out


def test_a_row_that_would_need_tiles_is_skipped(checked, faults, tmp_path):
    with (tmp_path / "sitecustomize.py").open("a") as file:
        file.write("onnxruntime.BYTES_PER_PIXEL['fp32'] = 10**10\n")
    result, report = checked([48], "--backend", "onnxruntime")
    assert (result.status, outcomes(report)) == (1, ["skipped"])
    assert "too little memory" in result.out


def test_a_driver_that_crashes_leaves_its_version(checked, faults, tmp_path):
    with (tmp_path / "sitecustomize.py").open("a") as file:
        file.write("from tpcnet.core import hardware\n")
        file.write("hardware.cuda_driver_version = lambda: (12, 4)\n")
        file.write("hardware.gpu_problem = os.abort\n")
    _, report = checked([48], "--backend", "tensorrt")
    assert (report["machine"]["cuda_driver"], outcomes(report)[0]) == ("12.4", "crashed")


@pytest.mark.skipif(gpu_problem() is None, reason="this machine has a GPU")
def test_without_a_gpu_it_says_why_and_does_not_pass(checked):
    result, report = checked([], "--device", "gpu", "--backend", "tensorrt", "--backend", "torch")
    assert (result.status, outcomes(report)) == (1, ["unusable", "unusable"])
    assert gpu_problem() in result.out
    assert report["machine"]["nvidia_gpu"] == gpu_problem()
    assert report["versions"].keys() >= {"tpcnet", "torch", "numpy"}


def test_a_request_that_cannot_be_met_is_refused_at_once(cli):
    assert "is a folder" in cli("check", "--json", ".").err
    assert "does not run on cuda" in cli("check", "--backend", "llvm", "--device", "cuda").err


def test_the_report_names_neither_the_user_nor_the_machine(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ann"))
    monkeypatch.setattr(getpass, "getuser", lambda: "ann")
    monkeypatch.setattr(platform, "node", lambda: "anns-laptop")
    text = "cannot read /home/ann/a, /data/ann/b or inductor_ann on anns-laptop"
    hidden = "cannot read <home>/a, /data/<user>/b or inductor_<user> on <host>"
    assert anonymised(text) == hidden


@pytest.mark.gpu
def test_every_path_on_this_gpu(checked):
    result, _ = checked([], "--device", "cuda")
    assert result.status == 0, result.out
