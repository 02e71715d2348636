"""A stored file whose description was edited is refused with a `ModelError`, or still works."""

import copy
import json
import subprocess
import sys
from dataclasses import asdict
from unittest import mock

import numpy as np
import onnx
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tpcnet import Enhancer, ModelError, TPCNetError, UnavailableError
from tpcnet.core.config import ModelConfig
from tpcnet.core.sources import DEFAULT_RANGES
from tpcnet.graph import INPUT, OUTPUT, Graph, GraphInfo, load_graph, set_interface
from tpcnet.graph.int8.ranges import ranges_for
from tpcnet.media.photo import Photo, write_photo
from tpcnet.model import load_checkpoint, save_checkpoint
from tpcnet.parity.probes import dark_photo
from tpcnet.training import loop
from tpcnet.training.job import Job
from tpcnet.training.learner import Learner, fresh_model
from tpcnet.training.recipe import Recipe

TINY = ModelConfig(widths=(8, 8, 16, 16), heads=(1, 2, 2, 4))
ODD_VALUES = [
    *(None, True, False, -1, 0, 1, 2, 3, 1024, 10**400, 0.5, 1e300, float("nan"), float("inf")),
    *("", "1", "fp16", "bf16", "int8", "plain", "hvi", [], [0, 0], [64, 64], [8, 8, 8], ["cam"]),
    *([1024] * 4, [1] * 4, [8.0] * 4, [[1]], {}, {"step": 1}),
]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:30]:
            yield from places(value[key], (*path, key))


@st.composite
def edits(draw, description):
    """The description as text, with one value replaced, removed or given a misspelt twin."""
    edited = {"root": copy.deepcopy(description)}
    *parents, key = "root", *draw(st.sampled_from(list(places(description))))
    holder = edited
    for parent in parents:
        holder = holder[parent]
    action = draw(st.sampled_from(["replace"] * 4 + ["remove", "misspell"]))
    if action == "replace" or not parents:
        holder[key] = draw(st.sampled_from(ODD_VALUES))
    elif action == "misspell" and isinstance(holder, dict):
        holder[f"{key}_"] = holder.pop(key)
    else:
        del holder[key]
    return json.dumps(edited["root"])


def with_metadata(graph, text, path):
    onnx.helper.set_model_props(proto := graph.copy_proto(), {"tpcnet": text})
    path.write_bytes(proto.SerializeToString())
    return path


def description_of(graph):
    return json.loads(json.dumps({"format_version": 1} | asdict(graph.info)))


def read(path, key):
    with safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return json.loads(file.metadata()[key]), tensors


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("edited")


@settings(max_examples=300)
@given(data=st.data())
def test_a_graph_that_opens_says_truly_what_it_takes(data, folder):
    identity = onnx.helper.make_node("Identity", [INPUT], [OUTPUT])
    proto = onnx.helper.make_model(onnx.helper.make_graph([identity], "stub", [], []))
    set_interface(proto, onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    graph = Graph(proto, GraphInfo(ModelConfig(), "0"))
    path = with_metadata(graph, data.draw(edits(description_of(graph))), folder / "stub.onnx")
    try:
        info = load_graph(path).info
    except ModelError as error:
        assert "stub.onnx" in str(error)
    else:
        assert (info.precision, info.uint8, info.size) == ("fp32", False, None)
        assert {type(each) for each in info.config.widths + info.config.heads} == {int}


def test_what_a_graph_cannot_be_held_to_does_not_change_its_result(graph, folder):
    change = {"form": "blocked", "config": asdict(TINY)}
    path = with_metadata(graph, json.dumps(description_of(graph) | change), folder / "a.onnx")
    photo = dark_photo((24, 40))
    found, expected = (Enhancer(model, "onnxruntime")(photo) for model in (path, None))
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({"precision": "fp16"}, "it says fp16, and the graph is fp32"),
        ({"precision": "fp8"}, "unknown precision 'fp8'"),
        ({"uint8": True}, "input is uint8"),
        ({"size": [64, 64]}, "images of 64x64, and the input is anyx3xanyxany"),
        ({"size": [64]}, r"length 2.*\$.size"),
        ({"colour": "red"}, "unknown field 'colour'"),
        pytest.param("[" * 100_000, "recursion", id="nested"),
    ],
)
def test_the_fault_in_a_graphs_metadata_is_named(text, message, graph, folder):
    text = text if isinstance(text, str) else json.dumps(description_of(graph) | text)
    with pytest.raises(ModelError, match=message):
        Enhancer(with_metadata(graph, text, folder / "a.onnx"))


@pytest.fixture(scope="module")
def checkpoint(folder):
    save_checkpoint(fresh_model(TINY, seed=0), folder / "tiny.safetensors")
    return read(folder / "tiny.safetensors", "tpcnet")


@settings(max_examples=60)
@given(data=st.data())
def test_a_checkpoint_that_opens_runs(data, checkpoint, folder):
    description, tensors = checkpoint
    path = folder / "edited.safetensors"
    safetensors.torch.save_file(tensors, path, {"tpcnet": data.draw(edits(description))})
    try:
        model = load_checkpoint(path)
    except ModelError as error:
        assert "edited.safetensors" in str(error)
    else:
        with torch.no_grad():
            assert model(torch.full((1, 3, 8, 8), 0.1)).isfinite().all()


def test_a_gain_that_would_overflow_is_refused():
    with pytest.raises(ModelError, match="output gain must be above 0 and at most 1000"):
        load_checkpoint(output_gain=1e300)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_claimed_widths_take_no_memory(checkpoint, folder):
    description, tensors = copy.deepcopy(checkpoint)
    description["config"]["widths"] = [1024] * 4
    path = folder / "wide.safetensors"
    safetensors.torch.save_file(tensors, path, {"tpcnet": json.dumps(description)})
    program = f"""
import sys
from tpcnet import ModelError
from tpcnet.model import load_checkpoint
def peak():
    return 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
before = peak()
try:
    load_checkpoint({str(path)!r})
except ModelError as error:
    print(peak() - before, error)
print("sympy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "of the wrong shape" in done.stdout, done.stderr
    assert int(done.stdout.split()[0]) < 200e6
    # Some operators import it when they meet shapes without storage, which slows every load.
    assert done.stdout.split()[-1] == "False"


@settings(max_examples=200)
@given(text=edits(json.loads(DEFAULT_RANGES.read_bytes())))
def test_ranges_that_open_are_usable_scales(text, graph, folder):
    (path := folder / "ranges.json").write_text(text)
    try:
        layers = ranges_for(graph, path).layers
    except (ModelError, UnavailableError) as error:  # the second: they name other weights
        assert "ranges.json" in str(error)
    else:
        assert {type(each) for each in layers.values()} == {float}
        assert np.isfinite((np.array(list(layers.values())) / 127).astype(np.float16)).all()


@pytest.fixture(scope="module")
def run(folder):
    """A job with one step left, and the description and tensors of its state."""
    for index in range(3):
        dark = dark_photo((400, 600))[120 * index :, 190 * index :][:24, :24]
        write_photo(Photo(dark), folder / f"data/low/{index}.png")
        write_photo(Photo(dark | 64), folder / f"data/high/{index}.png")

    def job(steps):
        recipe = Recipe(steps=steps, crop=16, batch=1, vary_scenes=False)
        settings = {"compiled": False, "device": "cpu", "precision": "fp32"}
        return Job([folder / "data"], folder / "run", recipe, TINY, **settings)

    loop.train(job(1))
    return job(2), *read(job(2).state_path, "tpcnet_training")


@settings(max_examples=20)
@given(data=st.data())
@pytest.mark.slow
def test_a_state_that_opens_resumes(data, run):
    job, description, tensors = run
    part = data.draw(st.sampled_from(["progress", "progress", "origin", "config", "recipe"]))
    text = json.dumps(description | {part: json.loads(data.draw(edits(description[part])))})
    safetensors.torch.save_file(tensors, job.state_path, {"tpcnet_training": text})
    try:
        with mock.patch.object(Learner, "step", return_value=0.1):  # the slow part
            assert loop.train(job).progress.finished
    except ModelError as error:
        assert "state.safetensors" in str(error)
    except TPCNetError as error:
        assert "holds a run that differs" in str(error)


@pytest.mark.parametrize(
    "change",
    [
        {"model/head.chroma.weight": None},
        {"average/head.chroma.weight": torch.zeros(2)},
        {"optimiser/0.0.exp_avg": None},
        {"optimiser/1.0.momentum_buffer": torch.zeros(2)},
        {"optimiser/7.0.step": torch.zeros(())},
        {"stray": torch.zeros(2)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_state_with_other_tensors_is_refused(change, run):
    job, description, tensors = run
    tensors = {name: value for name, value in (tensors | change).items() if value is not None}
    metadata = {"tpcnet_training": json.dumps(description)}
    safetensors.torch.save_file(tensors, job.state_path, metadata)
    with pytest.raises(ModelError, match=r"state\.safetensors is damaged"):
        loop.train(job)
