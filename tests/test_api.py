"""The public functions, called as docs/python.md says."""

import argparse
import inspect
import json
import logging
import pkgutil
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tpcnet
from tpcnet import TPCNetError, UnavailableError
from tpcnet.cli import _VERBS
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.core.sources import DEFAULT_CHECKPOINT, DEFAULT_GRAPH, SAMPLE_PHOTO
from tpcnet.media.photo import Photo, write_photo
from tpcnet.parity.probes import dark_photo
from tpcnet.workflows.arguments import as_size


@pytest.fixture(autouse=True)
def in_a_folder_with_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        dark = dark_photo((400, 600))[120 * index :, 190 * index :][:24, :32]
        write_photo(Photo(dark), tmp_path / f"pairs/low/{index}.png")
        write_photo(Photo(dark | 64), tmp_path / f"pairs/high/{index}.png")


@pytest.mark.slow
def test_the_documented_examples_run_and_print_nothing_themselves(root, capfd):
    if not (usable_targets() and find_spec("tensorrt_rtx")):
        pytest.skip("needs x86-64 Linux with AVX2, and TensorRT-RTX")
    examples = re.findall(r"```python\n(.*?)```", (root / "docs/python.md").read_text(), re.DOTALL)
    said = []
    names = {"__name__": "__main__", "print": lambda *values: said.append(values)}
    for example in examples:
        exec(example, names)
    logging.getLogger("tpcnet").setLevel(logging.NOTSET)
    assert tuple(capfd.readouterr()) == ("", "")

    assert (Path("half.onnx"), (64, 96)) in said
    assert names["engine"].path.stat().st_size > 5e6
    assert names["engine"].info.precision == "fp16"
    assert any(len(each) == 3 and isinstance(each[2], int) for each in said)  # its progress
    assert names["library"].info.weights_sha256 == names["exported"].info.weights_sha256
    assert names["enhancer"].choice.backend == "llvm"
    assert 55 < names["checked"].findings[0].parity.psnr < 100
    assert {row["variant"] for row in names["timed"].rows} == {"reference", "tpcnet"}
    assert not Path("benchmarks").exists()
    scores = names["scores"]
    assert scores.mean["psnr"] == pytest.approx(
        np.mean([s["psnr"] for s in scores.images.values()])
    )
    assert (True, Path("runs/mine/last.safetensors")) in said


def test_every_name_survives_the_import_of_every_module_and_needs_no_pytorch():
    modules = {each.name for each in pkgutil.iter_modules(tpcnet.__path__)}
    assert not modules & set(tpcnet.__all__)
    program = """
import sys, tpcnet
assert not [name for name in sys.modules if name.startswith("tpcnet.workflows")]
from tpcnet import *
assert "torch" not in sys.modules
assert set(tpcnet.__all__) <= set(dir(tpcnet)) and not hasattr(tpcnet, "export_onx")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("verb", "function", "translated"),
    [
        ("export", "export_onnx", set()),
        ("build", "build_engine", {"device", "fp16", "int8"}),
        ("verify", "verify", set()),
        ("bench", "benchmark", {"no_compile"}),
        ("eval", "evaluate", set()),
        ("train", "train", {"no_compile"}),
    ],
)
def test_no_option_of_a_command_is_lost_on_its_way_to_the_function(verb, function, translated):
    _VERBS[verb].add_arguments(parser := argparse.ArgumentParser())
    options = vars(parser.parse_args(["pairs"] if verb in ("eval", "train") else []))
    parameters = inspect.signature(getattr(tpcnet, function)).parameters
    assert options.keys() - parameters.keys() == translated
    for name in options.keys() - translated - {"data", "json"}:
        assert (options[name] or None) == (parameters[name].default or None), name


@pytest.mark.parametrize(
    "size", ["720x1280", " 720 X 1280", "720P", (720, 1280), [np.int32(720), 1280]], ids=str
)
def test_sizes_as_users_write_them(size):
    assert json.dumps(as_size(size)) == "[720, 1280]"


@pytest.mark.parametrize(
    "size", ["720", "0x5", "big", 720, (720,), (-1, -1), (1.5, 2), (True, 2), (10**5, 10**5)]
)
def test_what_is_no_size(size):
    with pytest.raises(TPCNetError, match="is not a size"):
        as_size(size)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("export_onnx", {"output": None}, "output must be a path"),
        ("export_onnx", {"precision": "bf16"}, "use one of auto, fp32, fp16, int8"),
        ("export_onnx", {"weights": DEFAULT_GRAPH}, "not a checkpoint"),
        ("export_onnx", {"output_gain": "0.8"}, "output_gain must be a number"),
        ("export_onnx", {"calibrate": SAMPLE_PHOTO}, "turning FP32 into INT8"),
        ("export_onnx", {"precision": "int8", "calibrate": []}, "names no photos"),
        ("export_onnx", {"precision": "int8", "calibrate": "pairs", "ranges": "a"}, "either"),
        ("build_engine", {"model": DEFAULT_CHECKPOINT}, "not an ONNX graph"),
        ("build_engine", {"max_batch": 0}, "max_batch must be a whole number from 1"),
        ("build_engine", {"sm": "75"}, "unknown sm"),
        ("build_engine", {"library": "trt"}, "unknown library"),
        ("build_engine", {"size": "720p", "max_size": "4k"}, "fixes one size"),
        ("build_library", {"output": "a.dll"}, "end the name with .so"),
        ("verify", {"images": [np.zeros((8, 8, 3))]}, "images must be a path, not this ndarray"),
        ("verify", {"backend": "tvm"}, "unknown backend"),
        ("verify", {"weights": DEFAULT_GRAPH}, "not a checkpoint"),
        ("benchmark", {"size": [(8, 8), "wide"]}, "'wide' is not a size"),
        ("benchmark", {"seconds": float("nan")}, "seconds must be a number above 0"),
        ("benchmark", {"device": "tpu"}, "unknown device"),
        ("evaluate", {"data": "pairs", "metrics": "mse"}, "unknown metric 'mse'"),
        ("evaluate", {"data": "pairs", "threads": "2"}, "threads must be a whole number"),
        ("evaluate", {"data": "absent"}, "absent"),
        ("train", {"data": []}, "names no folder"),
        ("train", {"data": "pairs", "preset": "best"}, "unknown preset"),
        ("train", {"data": "pairs", "steps": 5, "minutes": 1}, "only one of"),
        ("train", {"data": "pairs", "steps": 2.5}, "steps must be a whole number"),
        ("train", {"data": "pairs", "made_share": 30}, "from 0 to 1"),
        ("train", {"data": "pairs", "seed": 2**64}, "seed must be"),
        ("train", {"data": "pairs", "without": "cnn"}, "unknown part 'cnn'"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(function, arguments, message):
    with pytest.raises(TPCNetError, match=message):
        getattr(tpcnet, function)(**arguments)
    assert list(Path().iterdir()) == [Path("pairs")]


@pytest.mark.parametrize(
    ("function", "arguments", "extra"),
    [
        ("export_onnx", [], "export"),
        ("build_engine", [], "tensorrt-rtx"),
        ("verify", [], "export"),
        ("benchmark", [], "export"),
        ("evaluate", ["pairs"], "train"),
        ("train", ["pairs"], "train"),
    ],
)
def test_a_function_that_lacks_its_extra_names_it(function, arguments, extra, monkeypatch):
    for module in ("torch", "tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UnavailableError, match=re.escape(f'pip install ".[{extra}]"')):
        getattr(tpcnet, function)(*arguments)


def test_a_failed_verification_is_false(monkeypatch):
    monkeypatch.setattr("tpcnet.parity.gates.MAX_FP32_DIFFERENCE", 0)
    seen = []
    result = tpcnet.verify(DEFAULT_GRAPH, images="pairs/low", quick=True, on_finding=seen.append)
    assert not result
    assert [finding.passed for finding in seen] == 3 * [False] + 3 * [True]
    assert "no single layer diverges" in result.culprit
