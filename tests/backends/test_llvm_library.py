"""A built CPU library, as `info`, `verify` and `Enhancer` take it."""

import gc
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import tpcnet
from tpcnet import Enhancer, ModelError, UnavailableError
from tpcnet.backends.llvm.library_file import read_library
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.media.photo import Photo, write_photo
from tpcnet.parity.probes import dark_photo

pytestmark = pytest.mark.skipif(not usable_targets(), reason="needs x86-64 Linux with AVX2")

PHOTO = dark_photo((37, 50))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return tpcnet.build_library(output=tmp_path_factory.mktemp("built") / "a.so").path


@pytest.fixture
def other_weights(library, graph, tmp_path):
    """The library with the values of one kernel changed, and its description left as it was."""
    content = bytearray(library.read_bytes())
    name = next(node.input[1] for node in graph.proto.graph.node if "head.bright" in node.name)
    kernel = next(each for each in graph.proto.graph.initializer if each.name == name)
    values = np.frombuffer(content, np.float32, len(content) // 4)[1_000_000:]  # past the code
    values[np.isin(values, numpy_helper.to_array(kernel))] *= 1.5
    (path := tmp_path / "other.so").write_bytes(content)
    return path


@pytest.fixture
def telltale(library, tmp_path):
    """A real library with our description, which makes the folder `ran` if it is ever loaded."""
    text = json.dumps(read_library(library).description.to_bytes()[:-1].decode())
    source = f"""#include <sys/stat.h>
const char description[] = {text};
__attribute__((constructor)) static void tell(void) {{ mkdir("{tmp_path}/ran", 0700); }}
"""
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "telltale.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return tmp_path / "telltale.so"


def test_it_says_which_weights_it_holds_even_when_stripped(library, graph, cli):
    subprocess.run(["strip", library, "-o", "stripped.so"], check=True)
    for path in (library, "stripped.so"):
        said = json.loads(cli("info", path).out)
        assert said["graph"]["weights_sha256"] == graph.info.weights_sha256
        assert said["targets"] == {"bf16": "bf16", "avx512": "fp32", "avx2": "fp32"}


def test_only_a_file_that_is_given_as_a_library_to_run_is_loaded(telltale, cli):
    assert cli("info", telltale).status == 0
    for name in ("telltale.so", "a.pth", "a.safetensors", "a.onnx", "a.engine"):
        Path(name).write_bytes(telltale.read_bytes())
        commands = [("export", "--weights"), ("bench", "--weights"), ("train", ".", "--init")]
        commands += [("verify", "--weights"), ("build", "--device", "cpu")]
        if name != "telltale.so":
            commands += [("info",), ("verify",), ("enhance", SAMPLE_PHOTO, "--model")]
        for command in commands:
            assert cli(*command, name).status == 1, (command, name)
    assert not Path("ran").exists()
    with pytest.raises(ModelError, match="lacks tpcnet_"):
        Enhancer(telltale, precision="fp32")
    assert Path("ran").exists()


def test_it_does_all_that_the_graph_does_on_the_same_kernels(library):
    large, frames = dark_photo((500, 500)), [PHOTO, PHOTO // 2 + 3, PHOTO]
    for precision in {target.precision for target in usable_targets()}:
        built, usual = (Enhancer(each, "llvm", precision, 2) for each in (library, None))
        assert np.array_equal(built(PHOTO), usual(PHOTO))
        assert np.array_equal(list(built.frames(frames)), list(usual.frames(frames)))
    built, usual = (Enhancer(each, "llvm", "fp32", 2, max_memory=0.1) for each in (library, None))
    assert built.capacity.images_at_once(1, 500, 500) == 0
    assert np.array_equal(built(large), usual(large))


def test_auto_takes_it_and_other_backends_refuse_it(library, cli):
    result = cli("enhance", SAMPLE_PHOTO, "-o", "a.png", "--model", library)
    assert (result.status, "using llvm" in result.err) == (0, True)
    with pytest.raises(UnavailableError, match="use llvm"):
        Enhancer(library, "openvino")


def test_verify_judges_each_targets_own_code_and_weights(library, other_weights, cli):
    write_photo(Photo(PHOTO), Path("a.png"))
    good, bad = (
        tpcnet.verify(each, images="a.png", quick=True) for each in (library, other_weights)
    )
    assert good.passed
    for target in usable_targets():
        assert f"{target.name}: a.png" in [each.case.name for each in good.findings]
    assert "avx2: a.png" in [each.case.name for each in bad.findings if not each.passed]
    result = cli("verify", other_weights, "--images", "a.png", "--quick", "--precision", "fp32")
    assert (result.status, "no layer can be named" in result.out) == (1, True)


def test_a_rebuilt_file_gives_its_new_results_and_each_is_unloaded(
    library, other_weights, tmp_path
):
    def open_copies():
        gc.collect()
        return sum(
            "memfd:tpcnet" in os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()
        )

    before, path = open_copies(), shutil.copy(library, tmp_path / "a.so")
    first = Enhancer(path, precision="fp32")
    expected = first(PHOTO)
    shutil.copy(other_weights, path)
    assert not np.array_equal(Enhancer(path, precision="fp32")(PHOTO), expected)
    assert open_copies() == before + 1
    assert np.array_equal(Enhancer(library, precision="fp32")(PHOTO), expected)
    assert np.array_equal(first(PHOTO), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", "not a library"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:5000], "truncated"),
        (lambda content: content.replace(b"library descr", b"_" * 13), "which weights it holds"),
        (lambda content: content.replace(b'"built_by"', b'"built_to"'), "description .* damaged"),
        (lambda content: content.replace(b'_version": 1', b'_version": 2'), "upgrade tpcnet"),
    ],
)
def test_a_damaged_or_foreign_one_is_refused(change, message, library, tmp_path):
    (tmp_path / "a.so").write_bytes(change(library.read_bytes()))
    with pytest.raises(ModelError, match=message):
        Enhancer(tmp_path / "a.so")


def test_one_that_is_called_differently_is_refused(library, monkeypatch):
    monkeypatch.setattr("tpcnet.backends.llvm.code.CALLING_CONVENTION", "another")
    with pytest.raises(ModelError, match="called differently"):
        Enhancer(library, precision="fp32")
