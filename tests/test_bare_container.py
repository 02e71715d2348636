"""What a GPU container must run, in processes that cannot import what such a container lacks."""

import json
import os
import subprocess
import sys

import pytest

from tpcnet.media.photo import Photo, write_photo
from tpcnet.model import save_checkpoint
from tpcnet.parity.probes import dark_photo
from tpcnet.training.learner import fresh_model

ABSENT = (
    "av fastapi fvcore onnxruntime_ep_webgpu onnxsim openvino pillow_heif playwright ray "
    "tensorrt tensorrt_rtx tritonclient uvicorn"
)
BARE = f"""
import sys
sys.modules.update(dict.fromkeys({ABSENT!r}.split()))
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("offline")
sys.addaudithook(refuse)
"""
# In one process, since importing PyTorch takes longer than any of them.
COMMANDS = """
import sys, pytest
from tpcnet.cli import main
from tpcnet.workflows import check
check.FRAMES = [check.Frame((32, 32), in_floats=True)]
for command in (
    "check --backend openvino --backend onnxruntime",
    "bench --backend onnxruntime --size 16x16 --seconds 0.01",
    "train data --init first.safetensors --steps 1 --crop 16 --batch 1 --no-compile",
):
    assert main(command.split()) == 0, command
assert pytest.main([sys.argv[1], "-m", "gpu", "--collect-only", "-p", "no:cacheprovider"]) == 0
"""


@pytest.mark.slow
def test_check_bench_train_and_the_gpu_tests_need_none_of_it(root, tmp_path, tiny_config):
    for name, exposure in (("a.jpg", 1), ("b.png", 2)):
        write_photo(Photo(dark_photo((24, 32), exposure)), tmp_path / "data/low" / name)
        write_photo(Photo(dark_photo((24, 32), 8)), tmp_path / "data/high" / name)
    save_checkpoint(fresh_model(tiny_config(), seed=0), tmp_path / "first.safetensors")
    (tmp_path / "sitecustomize.py").write_text(BARE)
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS, root / "tests"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(root)])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads((tmp_path / "tpcnet-check.json").read_text())["rows"]
    assert [row["outcome"] for row in rows] == ["unusable", "ok", "ok"]
    assert "onnxruntime has no stock row" in done.stderr
    assert "left out" not in done.stderr
    assert (tmp_path / "runs/tpcnet/last.safetensors").exists()
    for test in ("test_compiled_training_on_a_gpu", "test_cuda_graphs_are_within_their_gate"):
        assert test in done.stdout
