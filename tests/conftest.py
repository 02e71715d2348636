import logging
import os
import runpy
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from onnx import numpy_helper

import tpcnet  # noqa: F401 (turns telemetry off before any test imports a runtime)
from tpcnet.cli import main
from tpcnet.core.config import ModelConfig
from tpcnet.core.hardware import gpu_problem
from tpcnet.core.sources import DEFAULT_GRAPH, locate
from tpcnet.export import traced
from tpcnet.graph import load_graph
from tpcnet.model import load_checkpoint

ROOT = Path(__file__).parents[1]
_LONGEST_WAIT_SECONDS = 2_000_000

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


pytest.register_assert_rewrite("tests.backends.contract")


def pytest_configure(config):
    # For the workers: PyTorch's idle threads would spin on the core that the other one needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    # huggingface_hub hands this to the system, which cannot wait for more than 24 days.
    if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > _LONGEST_WAIT_SECONDS:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(_LONGEST_WAIT_SECONDS)
    # pytest listens to each logger that does not propagate, and PyTorch then logs a whole trace.
    logging.getLogger("torch.__trace").propagate = True


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files with such tests: a GPU container lacks what others need."""
    if config.option.markexpr != "gpu":
        return None
    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    return None if any(b"pytest.mark.gpu" in file.read_bytes() for file in files) else True


def pytest_runtest_setup(item):
    if item.get_closest_marker("triton") and item.config.option.markexpr != "triton":
        pytest.skip("takes minutes and needs Triton; docs/compiler.md says how to run it")
    if not item.get_closest_marker("gpu"):
        return
    if gpu_problem() or not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU and a CUDA build of PyTorch")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory, worker_id, pytestconfig):
    """One for all tests and workers, so that they share their traces, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "TPCNET_CACHE", str((base if worker_id == "master" else base.parent) / "cache")
        )
        if pytestconfig.option.markexpr == "not slow":  # the slow tests make this trace for real
            traced._cached(locate(None), plain=False).read_or_make(DEFAULT_GRAPH.read_bytes)
        yield


@pytest.fixture(autouse=True, scope="session")
def one_thread_by_default(worker_id):
    """Each worker has one core, where a second thread doubles the work. Tests may ask for more."""
    with pytest.MonkeyPatch.context() as patch:
        if worker_id != "master":
            for runtime in ("graph.session", "backends.openvino"):
                patch.setattr(f"tpcnet.{runtime}.cores_in_quota", lambda: 1)
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "parity").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs the parity material and data sets in ../shared")
    return folder


@pytest.fixture(scope="session")
def authors_weights(shared):
    """Recomputable weights in the authors' layout, by colour space."""
    make = runpy.run_path(str(shared / "parity/formula_weights.py"))["formula_weights"]
    return lambda space: {key: torch.tensor(value) for key, value in make(space).items()}


@pytest.fixture(scope="session")
def reference():
    return load_checkpoint()


@pytest.fixture(scope="session")
def graph():
    return load_graph(DEFAULT_GRAPH)


@pytest.fixture(scope="session")
def unbounded(graph):
    """Its colour invariant has no bound, so one bright pixel in a large frame overflows it."""
    proto = graph.copy_proto()
    (clip,) = (node for node in proto.graph.node if node.name.startswith("lfe.invariant/Clip"))
    for tensor in proto.graph.initializer:
        if tensor.name in clip.input[1:]:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor) * 1e6, tensor.name)
            )
    return graph.changed(proto)


@pytest.fixture
def small_checks(monkeypatch):
    """For tests of something else: an export's check at 1080p takes 20 seconds."""
    monkeypatch.setattr("tpcnet.workflows.export.FULL_HD", (104, 136))


@pytest.fixture
def untraced(graph, monkeypatch):
    """For tests of what an export does after its two traces: the shipped graph stands for both."""
    monkeypatch.setattr("tpcnet.workflows.export.traced", lambda *_: graph)
    monkeypatch.setattr("tpcnet.workflows.export.tracing_plain_meanwhile", nullcontext)
    monkeypatch.setattr("tpcnet.workflows.costs.traced", lambda *_, plain: graph)


@pytest.fixture
def tiny_config():
    small = ModelConfig(widths=(8, 8, 16, 16), heads=(1, 2, 2, 4))
    return lambda **changes: replace(small, **changes)


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `tpcnet` in an empty folder. A traceback would be an exception, and fail the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run
