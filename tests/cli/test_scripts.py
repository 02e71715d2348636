import json
import subprocess
import sys

import pytest

from tpcnet.core.hardware import usable_cores


@pytest.fixture
def script(root, tmp_path):
    def run(name, *arguments):
        command = [sys.executable, root / name, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_the_three_scripts_hand_on_to_each_other(script, tmp_path):
    exported = script("export/to_onnx.py")
    assert "ok   one bright pixel (1 of 1080x1920)" in exported
    assert "tracing the plain" not in exported or usable_cores() < 2  # that ran beside it
    for expected in ("nodes", "GFLOPs", "plain", "simplified", "dB", "next: tpcnet build"):
        assert expected in exported
    assert "building engines/tpcnet.onnx" in script("export/build_trt.py", "--size", "64x64")
    assert (tmp_path / "engines/tpcnet.engine").stat().st_size > 5_000_000

    timed = script("benchmarks/latency.py", "--size", "40x56", "--no-compile", "--seconds", "0.1")
    assert "timing engines/tpcnet.onnx" in timed
    assert '8.76 "GFLOPs"' in timed
    assert (tmp_path / "benchmarks/results/latency.png").read_bytes().startswith(b"\x89PNG")
    rows = json.loads((tmp_path / "benchmarks/results/latency.json").read_text())["rows"]
    rows = [row for row in rows if row["device"] == "cpu"]
    stock, ours = {"reference", "plain export"}, {"tpcnet", "export for any target"}
    assert {row["variant"] for row in rows} == stock | ours
    assert {row["backend"] for row in rows} >= {"openvino", "onnxruntime", "torch"}
    best = min(row["median_ms"] for row in rows if row["variant"] in stock and row["within_gate"])
    for row in rows:
        assert row["ratio_to_best_stock"] == pytest.approx(best / row["median_ms"])
        assert row["p95_ms"] >= row["median_ms"]
        assert row["peak_megabytes"] > 20
        assert row["within_gate"] or row["precision"] != "fp32"


@pytest.mark.slow
def test_a_large_fixed_size_exports_and_builds(script, tmp_path):
    exported = script("export/to_onnx.py", "--size", "720p", "--precision", "fp16", "--uint8")
    assert "ok   sample photo, fitted (1 of 720x1280)" in exported
    assert "ok   one bright pixel (1 of 720x1280)" in exported
    script("export/build_trt.py")
    sidecar = json.loads((tmp_path / "engines/tpcnet.engine.json").read_text())
    assert sidecar["input_shapes"]["max"] == [1, 720, 1280, 3]
