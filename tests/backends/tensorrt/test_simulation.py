"""The simulation held against the real bindings, which can be read without a GPU."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("tensorrt_rtx")

from tests.backends.tensorrt import simulated_driver, simulated_tensorrt

ONLY_IN_RTX = {"IRuntimeConfig", "IRuntimeCache", "is_stream_capturable", "create_runtime_config"}

# In a process of its own, since two TensorRTs cannot share one.
REAL_API = """
import importlib, json, sys
sys.path.insert(0, sys.argv[1])
importlib.import_module(sys.argv[2] + "_libs")
trt = importlib.import_module(sys.argv[2] + "_bindings")
trt.ExecutionContextAllocationStrategy.USER_MANAGED, trt.TensorIOMode.INPUT, trt.nptype
for kind, members in json.loads(sys.argv[3]).items():
    for name, count in members.items():
        text = getattr(getattr(trt, kind), name).__doc__ or ""
        signatures = [line for line in text.splitlines() if name + "(self" in line]
        counts = [line.count(": ") - line.count("= <") for line in signatures]  # less defaults
        assert not count or count in counts, (name, signatures)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the runtime-only wheels are for Linux")
@pytest.mark.parametrize("version", ["10", "11", "rtx"])
def test_what_the_simulation_offers_is_in_the_real_api(version, tmp_path):
    kinds = {"Runtime", "ICudaEngine", "IExecutionContext", "IRuntimeConfig", "IRuntimeCache"}
    absent = set() if version == "rtx" else ONLY_IN_RTX
    used = {
        kind: {
            name: member.__code__.co_argcount if callable(member) else 0
            for name, member in vars(getattr(simulated_tensorrt, kind)).items()
            if not name.startswith("_") and name not in absent
        }
        for kind in kinds - absent
    }
    if version != "rtx":
        wheels = [f"tensorrt-lean-cu13-{part}=={version}.*" for part in ("libs", "bindings")]
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, *wheels]
        subprocess.run([sys.executable, *install], check=True)
    package = "tensorrt_rtx" if version == "rtx" else "tensorrt_lean"
    command = [sys.executable, "-c", REAL_API, tmp_path, package, json.dumps(used)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_call_that_is_not_modelled_fails():
    gpu = simulated_driver.Driver()
    with pytest.raises(AssertionError, match="cuMemAllocManaged is not modelled"):
        gpu.cuMemAllocManaged(8, 1)
    with pytest.raises(AttributeError, match="cuda_graph_strategy"):
        simulated_tensorrt.IRuntimeConfig().cuda_graph_strategy = None
