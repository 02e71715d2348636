import json
import subprocess
import sys

import pytest

from tpcnet.hardware import usable_cores


def test_the_three_scripts_hand_on_to_each_other(root, tmp_path):
    def script(name, *arguments):
        command = [sys.executable, root / name, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    exported = script("export/to_onnx.py")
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
    assert {row["form"] for row in rows} == stock | ours
    assert {row["backend"] for row in rows} >= {"openvino", "onnxruntime", "torch"}
    best = min(row["median_ms"] for row in rows if row["form"] in stock and row["within_gate"])
    for row in rows:
        assert row["ratio_to_best_stock"] == pytest.approx(best / row["median_ms"])
        assert row["p95_ms"] >= row["median_ms"]
        assert row["peak_megabytes"] > 20
        assert row["within_gate"] or row["precision"] != "fp32"
