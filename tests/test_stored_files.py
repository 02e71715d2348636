"""What users stored with an earlier release still opens. The files come from the history."""

import subprocess

import numpy as np
import onnx
import pytest

from tpcnet import Enhancer
from tpcnet.core.pixels import to_network
from tpcnet.graph import Graph, load_graph
from tpcnet.graph.blocked import blocked
from tpcnet.graph.finishing import finish
from tpcnet.graph.int8.ranges import ranges_for
from tpcnet.graph.session import Evaluator
from tpcnet.model import load_checkpoint
from tpcnet.parity.probes import Case, dark_photo, extreme_frames, standard_cases
from tpcnet.parity.reference import check_graph

FIRST, FIRST_RANGES, LAST_UNBOUNDED = "57a9df1", "cbc7728", "0c9f04b"


@pytest.fixture(scope="module")
def stored(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")

    def git(*arguments):
        return subprocess.run(["git", "-C", root, *arguments], capture_output=True, check=True)

    if (
        not (root / ".git").exists()
        or b"true" in git("rev-parse", "--is-shallow-repository").stdout
    ):
        pytest.skip("needs a clone with its history")

    def fetch(commit, name):
        path = folder / f"{commit}-{name}"
        path.write_bytes(git("show", f"{commit}:tpcnet/assets/{name}").stdout)
        return path

    return fetch


def failures(graph, reference, cases):
    return [str(finding) for finding in check_graph(graph, reference, cases) if not finding.passed]


@pytest.mark.parametrize("commit", [FIRST, LAST_UNBOUNDED])
def test_an_old_graph_equals_its_checkpoint_with_the_bound(commit, stored):
    path, reference = stored(commit, "default.onnx"), stored(commit, "default.safetensors")
    star = Case("star", extreme_frames((160, 200))[-1].images)
    cases = [*standard_cases(None, False), star]
    assert not failures(load_graph(path), load_checkpoint(reference), cases)
    photo = dark_photo((40, 56))
    tuned, exact = (
        Enhancer(model, backend, "fp32", device="cpu")(photo).astype(int)
        for model, backend in ((path, "auto"), (reference, "torch"))
    )
    assert np.abs(tuned - exact).max() <= 1


@pytest.mark.parametrize("kind", ["fp32", "fp16", "int8", "uint8", "fixed", "blocked"])
def test_every_kind_of_old_graph_gets_the_bound_once(kind, stored, tmp_path):
    path, size = stored(LAST_UNBOUNDED, "default.onnx"), (160, 200)
    old = Graph(onnx.load(path), load_graph(path).info)
    precision = kind if kind in ("fp16", "int8") else "fp32"
    ranges = ranges_for(old, stored(LAST_UNBOUNDED, "default-int8.json"))
    old = finish(old, size if kind == "fixed" else None, precision, kind == "uint8", ranges)
    (blocked(old) if kind == "blocked" else old).save(tmp_path / "old.onnx")

    cured = load_graph(tmp_path / "old.onnx")
    onnx.checker.check_model(cured.proto, full_check=True)
    (joined,) = (node for node in cured.proto.graph.node if node.name == "lfe/Concat_1")
    star = extreme_frames(size)[-1].images
    values = Evaluator(cured, [joined.input[1]]).inner(
        star if kind == "uint8" else to_network(star)
    )
    assert np.abs(values[joined.input[1]]).max() == 10
    cured.save(tmp_path / "again.onnx")
    assert load_graph(tmp_path / "again.onnx").to_bytes() == cured.to_bytes()


def test_the_first_int8_ranges(stored):
    graph = load_graph(stored(FIRST_RANGES, "default.onnx"))
    int8 = finish(
        graph, None, "int8", False, ranges_for(graph, stored(FIRST_RANGES, "default-int8.json"))
    )
    reference = load_checkpoint(stored(FIRST_RANGES, "default.safetensors"))
    assert not failures(int8, reference, standard_cases(None, False))
