"""The TensorRT backend against a simulated GPU. `test_tensorrt_gpu.py` has the real tests."""

import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tpcnet import Enhancer, GpuError, ImageError, ModelError
from tpcnet.backends.tensorrt import builder as building
from tpcnet.backends.tensorrt.engine_file import Engine
from tpcnet.backends.tensorrt.profile import make_profile
from tpcnet.core.files import sha256
from tpcnet.core.hardware import gpu_problem
from tpcnet.core.pixels import psnr, to_unit
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.parity.probes import dark_photo

trt = pytest.importorskip("tensorrt_rtx")
if not gpu_problem():
    pytest.skip("the simulated GPU needs a machine without a real one", allow_module_level=True)

from tests.backends.tensorrt import simulated_gpu  # noqa: E402
from tpcnet.backends import tensorrt  # noqa: E402
from tpcnet.backends.tensorrt import cuda, engines  # noqa: E402

PHOTOS = [dark_photo((19, 26), exposure) for exposure in (0.3, 1, 2, 4)]


def pretend_to_build(library, graph, profile, source):
    plan = graph.to_bytes()
    return Engine(plan, building.describe(library, plan, graph, profile, source, "GPU X"))


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    simulated, builds = simulated_gpu.Driver(), []
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda, "driver", simulated)
    monkeypatch.setattr(tensorrt, "gpu_problem", lambda: None)
    monkeypatch.setitem(engines._RUNTIMES, trt.__name__, simulated_gpu.Runtime(trt, simulated))
    monkeypatch.setattr(
        engines, "build_engine", lambda *call: builds.append(call[2]) or pretend_to_build(*call)
    )
    simulated.builds = builds
    yield simulated
    gc.collect()


@pytest.fixture(scope="module")
def on_cpu():
    return Enhancer(backend="onnxruntime")


@pytest.fixture
def engine_file(gpu, graph, tmp_path):
    (graph := with_uint8_ends(graph)).save(tmp_path / "a.onnx")
    profile = make_profile(graph.info, smallest=(8, 8), largest=(160, 160), max_batch=2)
    pretend_to_build(trt, graph, profile, tmp_path / "a.onnx").save(tmp_path / "a.engine")
    return tmp_path / "a.engine"


def close(found, expected):
    return np.abs(to_unit(np.asarray(found)) - to_unit(np.asarray(expected))).max() < 1.01 / 255


def make():
    return Enhancer(backend="tensorrt", precision="fp32")


def test_results_stay_right_across_types_batches_and_threads(gpu, on_cpu):
    enhancer = make()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(enhancer, 3 * PHOTOS))
    assert close(results, 3 * list(map(on_cpu, PHOTOS)))
    assert (gpu.calls["cuGraphInstantiate"], gpu.calls["cuGraphLaunch"]) == (1, 12)
    deep = np.stack(PHOTOS[:3]).astype(np.uint16) * 257
    assert close(enhancer(deep), on_cpu(deep))
    assert [profile.max_batch for profile in gpu.builds] == [1, 4]


def test_the_next_frame_is_on_its_way_before_this_one_is_read(gpu, on_cpu):
    def reader(frame):
        for photo in PHOTOS:
            frame[...] = photo
            yield frame

    results = make().frames(reader(PHOTOS[0].copy()), 0.5, steady=False)
    first = next(results)
    assert gpu.calls["cuGraphLaunch"] == 2
    assert close([first, *results], [on_cpu(photo, 0.5) for photo in PHOTOS])


def test_an_engine_is_built_once_and_again_only_if_damaged(gpu, tmp_path):
    with ThreadPoolExecutor(2) as pool:  # the lock is a file's, so it holds for processes too
        list(pool.map(lambda _: make()(PHOTOS[0]), range(2)))
    assert len(gpu.builds) == 1
    (cached,) = (tmp_path / "cache/engines").glob("*.engine")
    cached.write_bytes(cached.read_bytes()[:1000])
    make()(PHOTOS[0])
    Enhancer(backend="tensorrt", precision="fp16")(PHOTOS[0])
    assert len(gpu.builds) == 3


def test_the_callers_context_is_used_and_all_memory_comes_back(gpu):
    gpu.contexts.append(7)
    enhancer = make()
    for side in range(8, 15):
        enhancer(dark_photo((side, 8)))
    assert (gpu.contexts, gpu.calls["cuDevicePrimaryCtxRetain"]) == ([7], 0)
    assert gpu.calls["cuGraphExecDestroy"] == 3
    del enhancer
    gc.collect()
    assert not gpu.blocks


class OnGpu:
    """Host memory that says it is on a GPU."""

    def __init__(self, array):
        self.array, self.__dlpack__ = array, array.__dlpack__

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_device_arrays_stay_on_the_device_and_on_the_callers_streams(
    gpu, on_cpu, monkeypatch, dtype
):
    from tpcnet.backends.tensorrt import arrays

    view_of = arrays.view_of
    monkeypatch.setattr(arrays, "view_of", lambda each, _: view_of(each.array, -1))
    enhancer = make()
    photos = [photo if dtype == "uint8" else to_unit(photo) for photo in PHOTOS[:2]]
    outs = [OnGpu(np.zeros_like(photo)) for photo in photos]
    enhancer(OnGpu(photos[0]), out=outs[0], stream=SimpleNamespace(cuda_stream=50))
    enhancer(OnGpu(photos[1]), out=outs[1], stream=51)
    assert not outs[0].array.any()
    gpu.finish(51)  # which must wait for stream 50, since both use the engine's buffers
    assert close([out.array for out in outs], list(map(on_cpu, photos)))
    assert gpu.calls["cuMemcpyHtoDAsync"] == gpu.calls["cuMemcpyDtoHAsync"] == 0
    with pytest.raises(ImageError, match="contiguous"):
        enhancer(OnGpu(photos[0][:, ::2]), out=outs[0])
    with pytest.raises(ImageError, match="like the image"):
        enhancer(OnGpu(photos[0][:5]), out=outs[0])
    with pytest.raises(ImageError, match="backend='tensorrt'"):
        on_cpu(OnGpu(photos[0]))


def test_a_full_gpu_first_gives_up_other_shapes_and_then_says_so(gpu):
    enhancer = make()
    enhancer(PHOTOS[0])
    gpu.free_bytes = 1000
    enhancer.runtime.last_used.run(PHOTOS[0][None, :18])
    with pytest.raises(GpuError, match="too little free memory"):
        enhancer.runtime.last_used.run(dark_photo((64, 64))[None])


def test_an_engine_file_runs_verifies_and_tiles_past_its_profile(engine_file, gpu, on_cpu, cli):
    enhancer = Enhancer(engine_file)
    assert close(enhancer(np.stack(PHOTOS[:3])), on_cpu(np.stack(PHOTOS[:3])))
    assert not gpu.builds
    assert cli("verify", engine_file, "--quick").out.endswith("passed\n")
    wide = dark_photo((24, 200))
    assert psnr(enhancer(wide), on_cpu(wide)) > 55
    with pytest.raises(ImageError, match="--min-size 4x4"):
        enhancer(dark_photo((4, 4)))
    engine_file.with_suffix(".onnx").unlink()
    with pytest.raises(ImageError, match=r"serves 8x8 to 160x160.*--max-size 24x200"):
        Enhancer(engine_file)(wide)


def test_an_engine_from_elsewhere_names_both_sides_and_the_remedy(engine_file):
    sidecar = engine_file.with_suffix(".engine.json")
    description = json.loads(sidecar.read_text())
    description["built_for"]["version"], description["plan_sha256"] = "0.9", sha256(b"ftrt")
    sidecar.write_text(json.dumps(description))
    with pytest.raises(ModelError, match=r"truncated.*tpcnet build .*a\.onnx"):
        Enhancer(engine_file)
    engine_file.write_bytes(b"ftrt")
    with pytest.raises(ModelError, match=f"0.9 for GPU X.*{trt.__version__}.*--max-size=160x160"):
        Enhancer(engine_file)
    sidecar.unlink()
    with pytest.raises(ModelError, match="copy it along"):
        Enhancer(engine_file)


# In a process of its own, since two TensorRTs cannot share one.
REAL_API = """
import importlib, json, sys
sys.path.insert(0, sys.argv[1])
importlib.import_module(sys.argv[2] + "_libs")
trt = importlib.import_module(sys.argv[2] + "_bindings")
trt.ExecutionContextAllocationStrategy.USER_MANAGED, trt.TensorIOMode.INPUT, trt.nptype
for kind, members in json.loads(sys.argv[3]).items():
    for name, count in members.items():
        text = getattr(getattr(trt, kind), name).__doc__
        signatures = [line for line in text.splitlines() if name + "(self" in line]
        assert not count or count in [line.count(": ") for line in signatures], (name, signatures)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the runtime-only wheels are for Linux")
@pytest.mark.parametrize("version", ["10", "11", "rtx"])
def test_what_the_simulation_offers_is_in_the_real_api(version, tmp_path):
    kinds = simulated_gpu.Runtime, simulated_gpu.ICudaEngine, simulated_gpu.IExecutionContext
    used = {
        kind.__name__: {
            name: member.__code__.co_argcount if callable(member) else 0
            for name, member in vars(kind).items()
            if not name.startswith("_")
        }
        for kind in kinds
    }
    if version != "rtx":
        wheels = [f"tensorrt-lean-cu13-{part}=={version}.*" for part in ("libs", "bindings")]
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, *wheels]
        subprocess.run([sys.executable, *install], check=True)
    package = "tensorrt_rtx" if version == "rtx" else "tensorrt_lean"
    command = [sys.executable, "-c", REAL_API, tmp_path, package, json.dumps(used)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
