"""The installed C++ library, through programs built apart from it; and the Python examples."""

import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from tpcnet import Enhancer, UnavailableError
from tpcnet.cli import main
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.core.hardware import cpu_has_bf16, gpu_problem
from tpcnet.core.sources import DEFAULT_GRAPH, SAMPLE_PHOTO
from tpcnet.graph.half import to_half
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.parity.gates import MIN_PSNR
from tpcnet.parity.probes import dark_photo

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


@pytest.fixture(scope="module")
def library(bytes_graph):
    if not usable_targets():
        pytest.skip("needs x86-64 Linux with AVX2")
    assert main(["build", str(bytes_graph), "--device", "cpu"]) == 0
    return bytes_graph.with_name(f"{bytes_graph.stem}-cpu.so")


@pytest.fixture(params=["float_graph", "bytes_graph", "library"])
def model(request):
    return (
        DEFAULT_GRAPH if request.param == "float_graph" else request.getfixturevalue(request.param)
    )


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


def consume(programs, *arguments):
    return dict(line.split(": ", 1) for line in run(programs / "consumer", *arguments).splitlines())


def levels_from_python(bright):
    expected = Enhancer(backend="onnxruntime")(dark_photo((123, 157)))
    return np.abs(np.asarray(Image.open(bright)) - expected.astype(int)).max()


def assert_is_the_lit_clip(path):
    video = cv2.VideoCapture(path)
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 3
    dark = cv2.VideoCapture(path.with_name("dark.avi")).read()[1]
    expected = Enhancer(backend="onnxruntime")(dark[..., ::-1]).mean((0, 1))
    assert np.abs(video.read()[1].mean((0, 1))[::-1] - expected).max() < 6


def test_the_cpp_result_is_within_one_level_of_pythons(programs, model, dark):
    said = run(programs / "examples/enhance_image", model, dark, bright := dark.with_name("b.ppm"))
    assert {".onnx": "OpenVINO", ".so": "fused"}[model.suffix] in said
    assert levels_from_python(bright) <= 1


def test_strides_orders_threads_and_misuse(programs, model):
    said = consume(programs, model, 101, 34)
    assert int(said["three threads"]) <= 1
    if cpu_has_bf16():
        assert 0 < int(said["bf16 changes"]) < 20
    else:
        assert "no BF16" in said["bf16"]
    expected = {
        "strided BGR in place on four threads": "same",
        "one pixel": "no error",
        "null": "the input is empty",
        "stride": "in bytes",
        "sizes": "the input's size, 2x2",
        "huge": "over the limit",
        "thin": "over the limit",
        "device": "open an .engine",
        "moved": "moved from",
    }
    assert [name for name, part in expected.items() if part not in said[name]] == []


def test_a_library_that_is_replaced_while_in_use_opens_anew(programs, library, graph, tmp_path):
    weights = next(each for each in graph.proto.graph.initializer if "head.bright" in each.name)
    words = numpy_helper.to_array(weights)[0, 0, 0, 0].tobytes()
    content = library.read_bytes()
    assert words in content
    (tmp_path / "other.so").write_bytes(content.replace(words, np.float32(3).tobytes()))
    shutil.copy(library, tmp_path / "a.so")
    said = consume(programs, tmp_path / "a.so", 21, 34, tmp_path / "other.so")
    assert int(said["replaced"]) > 5
    assert said["one pixel"] == "no error"


def test_a_wrong_library_is_explained(programs, library, dark, tmp_path):
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:-100_000])
    (tmp_path / "empty.so").touch()
    shutil.copy(SAMPLE_PHOTO, tmp_path / "photo.so")
    shutil.copy(next(programs.parent.glob("installed/*/libtpcnet.so")), tmp_path / "other.so")
    for name in ("cut", "empty", "photo", "other"):
        arguments = tmp_path / f"{name}.so", dark, tmp_path / "out.ppm"
        said = run(programs / "examples/enhance_image", *arguments, status=1)
        assert "tpcnet build --device cpu" in said


def test_what_cannot_become_a_library_is_refused(library, graph, cli, monkeypatch, tmp_path):
    to_half(graph).save(tmp_path / "half.onnx")
    monkeypatch.setattr("tpcnet.backends.llvm.library._object", lambda *_: b"")
    monkeypatch.setenv("CC", "no-such-compiler")
    for arguments, remedy in {
        ("--fp16",): "--fp16 is for TensorRT",
        ("-o", "a.engine"): "end the name with .so",
        ("half.onnx",): "export --uint8",
        ("-o", "a.so"): "install a C compiler",
    }.items():
        result = cli("build", "--device", "cpu", *arguments)
        assert (result.status, remedy in result.err) == (1, True)
    assert [file.name for file in tmp_path.iterdir()] == ["half.onnx"]


def test_bf16_is_left_out_of_a_library_where_it_misses_its_gate(
    programs, library, cli, monkeypatch, tmp_path
):
    if not cpu_has_bf16():
        pytest.skip("needs a CPU with BF16")
    monkeypatch.setitem(MIN_PSNR, "bf16", 200)
    assert "bf16: left out" in cli("build", "--device", "cpu", "-o", "a.so").out
    assert "not exact enough in BF16" in consume(programs, tmp_path / "a.so", 8, 8)["bf16"]
    assert Enhancer("a.so").choice.precision == "fp32"
    with pytest.raises(UnavailableError, match="offers fp32"):
        Enhancer("a.so", precision="bf16")


def test_a_wrong_model_file_is_explained(programs, bytes_graph, dark, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(bytes_graph.read_bytes()[:100_000])
    (tmp_path / "cut.engine").write_bytes(b"ftrt")
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Abs(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "other.onnx")
    messages = {
        tmp_path / "other.onnx": "not a graph of tpcnet's",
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
def test_the_cpp_library_runs_an_engine(programs, dark, cli, tmp_path):
    assert cli("build", "-o", "a.engine").status == 0
    run(programs / "examples/enhance_image", "a.engine", dark, "bright.ppm")
    assert levels_from_python(tmp_path / "bright.ppm") <= 1


@pytest.mark.gpu
def test_the_pycuda_example(root):
    pytest.importorskip("pycuda")
    words = run(sys.executable, root / "engines/examples/pycuda_pipeline.py").split()
    assert int(words[-2]) > 2 * int(words[-4])
