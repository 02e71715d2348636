"""The installed C++ library, through programs built apart from it; and the Python examples."""

import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from tpcnet import Enhancer
from tpcnet.deploy.interface import with_uint8_ends
from tpcnet.deploy.probes import dark_photo
from tpcnet.hardware import gpu_problem
from tpcnet.sources import DEFAULT_GRAPH, SAMPLE_PHOTO

needs_tensorrt = pytest.mark.skipif(
    not os.environ.get("TensorRT_ROOT"),  # noqa: SIM112 (CMake's spelling)
    reason="needs TensorRT's headers, which no package index has, under TensorRT_ROOT",
)


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def programs(tmp_path_factory, root):
    if not (shutil.which("cmake") or os.environ.get("CI")):
        pytest.skip("needs CMake and a C++ compiler")
    folder = tmp_path_factory.mktemp("cpp")
    python = f"-DPython3_EXECUTABLE={sys.executable}"
    run("cmake", "-S", root / "engines", "-B", folder / "library", python)
    assert "warning" not in run("cmake", "--build", folder / "library", "-j2")
    run("cmake", "--install", folder / "library", "--prefix", folder / "installed")
    shutil.rmtree(folder / "library")
    prefix = f"-DCMAKE_PREFIX_PATH={folder / 'installed'}"
    run("cmake", "-S", root / "tests/engines", "-B", folder / "programs", prefix)
    run("cmake", "--build", folder / "programs", "-j2")
    return folder / "programs"


@pytest.fixture(scope="module")
def bytes_graph(tmp_path_factory, graph):
    with_uint8_ends(graph).save(path := tmp_path_factory.mktemp("graph") / "bytes.onnx")
    return path


@pytest.fixture
def dark(tmp_path):
    Image.fromarray(dark_photo((123, 157))).save(tmp_path / "dark.ppm")
    return tmp_path / "dark.ppm"


@pytest.fixture
def clip(tmp_path):
    writer = cv2.VideoWriter(tmp_path / "dark.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
    for _ in range(3):
        writer.write(dark_photo((48, 64), 2)[..., ::-1].copy())
    writer.release()
    return tmp_path / "dark.avi"


def levels_from_python(bright):
    expected = Enhancer(backend="onnxruntime")(dark_photo((123, 157)))
    return np.abs(np.asarray(Image.open(bright)) - expected.astype(int)).max()


def assert_is_the_lit_clip(path):
    video = cv2.VideoCapture(path)
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 3
    dark = cv2.VideoCapture(path.with_name("dark.avi")).read()[1]
    expected = Enhancer(backend="onnxruntime")(dark[..., ::-1]).mean((0, 1))
    assert np.abs(video.read()[1].mean((0, 1))[::-1] - expected).max() < 6


def test_the_cpp_result_is_within_one_level_of_pythons(programs, bytes_graph, dark):
    bright = dark.with_name("bright.ppm")
    assert "OpenVINO" in run(programs / "examples/enhance_image", bytes_graph, dark, bright)
    assert levels_from_python(bright) <= 1


def test_strides_orders_threads_and_misuse(programs, bytes_graph):
    lines = run(programs / "consumer", bytes_graph, 21, 34).splitlines()
    said = dict(line.split(": ", 1) for line in lines)
    expected = {
        "strided BGR in place on four threads": "same",
        "one pixel": "no error",
        "null": "the input is empty",
        "stride": "in bytes",
        "sizes": "the input's size, 2x2",
        "huge": "over the limit",
        "device": "open an .engine",
        "moved": "moved from",
    }
    assert [name for name, part in expected.items() if part not in said[name]] == []


def test_a_wrong_model_file_is_explained(programs, bytes_graph, dark, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(bytes_graph.read_bytes()[:100_000])
    (tmp_path / "cut.engine").write_bytes(b"ftrt")
    messages = {
        DEFAULT_GRAPH: "tpcnet export --uint8",
        tmp_path / "cut.onnx": "truncated",
        tmp_path / "absent.onnx": "does not exist",
        SAMPLE_PHOTO: "not named like a model",
        tmp_path / "cut.engine": "TensorRT_ROOT",
    }
    if not needs_tensorrt.args[0]:
        messages[tmp_path / "cut.engine"] = "no GPU" if gpu_problem() else "tpcnet build"
    for model, message in messages.items():
        program = programs / "examples/enhance_image"
        assert message in run(program, model, dark, tmp_path / "out.ppm", status=1)


def test_the_cpp_video_example(programs, bytes_graph, clip):
    if not (program := programs / "examples/enhance_video").exists():
        pytest.skip("needs OpenCV's C++ package")
    run(program, bytes_graph, clip, clip.with_name("bright.avi"))
    assert_is_the_lit_clip(clip.with_name("bright.avi"))


def test_the_python_examples(root, dark, clip, tmp_path):
    run(sys.executable, root / "engines/examples/enhance_image.py", dark, tmp_path / "a.png")
    assert levels_from_python(tmp_path / "a.png") <= 12  # `auto` may take 16 bits
    run(sys.executable, root / "engines/examples/enhance_video.py", clip, tmp_path / "a.avi")
    assert_is_the_lit_clip(tmp_path / "a.avi")


@pytest.mark.gpu
@needs_tensorrt
def test_the_cpp_library_runs_an_engine(programs, bytes_graph, dark, cli, tmp_path):
    assert cli("build", bytes_graph, "-o", "a.engine", "--max-size", "256x256").status == 0
    run(programs / "examples/enhance_image", "a.engine", dark, "bright.ppm")
    assert levels_from_python(tmp_path / "bright.ppm") <= 1


@pytest.mark.gpu
def test_the_pycuda_example(root):
    pytest.importorskip("pycuda")
    words = run(sys.executable, root / "engines/examples/pycuda_pipeline.py").split()
    assert int(words[-2]) > 2 * int(words[-4])
