"""The C++ library's TensorRT backend, compiled against the stand-ins in `simulated/`."""

import os
import shutil
import subprocess

import pytest


@pytest.mark.parametrize("is_rtx", [True, False], ids=["tensorrt-rtx", "tensorrt"])
def test_first_contact(is_rtx, root, tmp_path):
    if not (shutil.which("c++") or os.environ.get("CI")):
        pytest.skip("needs a C++ compiler")
    simulated, library = root / "tests/engines/simulated", root / "engines"
    folders = [f"-I{each}" for each in (simulated, library / "src", library / "include")]
    sources = [library / "src/tensorrt.cpp", library / "src/enhancer.cpp"]
    options = ["-std=c++17", "-DTPCNET_TENSORRT", *["-DTRT_MAJOR_RTX"] * is_rtx, *folders]
    program = tmp_path / "first_contact"
    subprocess.run(
        ["c++", *options, *sources, simulated / "first_contact.cpp", "-o", program], check=True
    )
    done = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    said = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    numbers = dict.fromkeys(["wide", "tall", "wide again", "free again", "allocating"], 8) | {
        "compilations": 2 * is_rtx,
        "graph launches": 3,
        "while GPU 1 is current": 1,
        "current GPU": 1,
        "left over": 0,
    }
    assert {name: said[name] for name in numbers} == {k: str(v) for k, v in numbers.items()}
    messages = {
        "square": "serves 1x1 to 4x8 and 1x1 to 8x4, and was given 8x8",
        "host output": "the output is in host memory",
        "input on GPU 1": "the input is on GPU 1, and this Enhancer works on GPU 0",
        "full": "too little free memory",
        "floats": "without --keep-interface",
        "foreign": "build it again here",
        "old driver": "built for CUDA 13, and the NVIDIA driver runs CUDA 12",
        "no driver": "install an NVIDIA driver",
    }
    assert [said[name] for name, part in messages.items() if part not in said[name]] == []
