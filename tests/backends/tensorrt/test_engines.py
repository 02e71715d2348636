"""The runners against a simulated GPU. `test_tensorrt_gpu.py` has the real tests."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tpcnet import Enhancer, GpuError, ImageError, ModelError, UnavailableError
from tpcnet.backends.tensorrt import library, profile
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.core.files import sha256
from tpcnet.core.pixels import psnr
from tpcnet.errors import GpuMemoryError
from tpcnet.inference.tiling import enhance_in_tiles
from tpcnet.parity.probes import dark_photo

PHOTOS = [dark_photo((19, 26), exposure) for exposure in (0.3, 1, 2, 4)]


@pytest.fixture(params=["tensorrt_rtx", "tensorrt"])
def either_library(request, gpu):
    gpu.install(request.param)


@pytest.fixture
def build(gpu, graph, cli, tmp_path, monkeypatch):
    """`tpcnet build`, with small stand-ins for 1080p either way up."""
    monkeypatch.setattr(profile, "_FULL_HD_EITHER_WAY", [(48, 96), (96, 48)])
    monkeypatch.setattr("tpcnet.workflows.build.check_against_stand_in", lambda *_: [])
    graph.save(tmp_path / "a.onnx")

    def run(*options):
        result = cli("build", "a.onnx", *options)
        assert result.status == 0, result.err
        gpu.trt.builds.clear()
        return tmp_path / "a.engine"

    return run


def make():
    return Enhancer(backend="tensorrt", precision="fp32")


def edit_sidecar(engine, change):
    sidecar = engine.with_suffix(".engine.json")
    change(description := json.loads(sidecar.read_text()))
    sidecar.write_text(json.dumps(description))


def test_results_stay_right_across_types_batches_and_threads(gpu, either_library, on_cpu, close):
    enhancer = make()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(enhancer, 3 * PHOTOS))
    assert close(results, 3 * list(map(on_cpu, PHOTOS)))
    assert (gpu.calls["cuGraphInstantiate"], gpu.calls["cuGraphLaunch"]) == (1, 12)
    deep = np.stack(PHOTOS[:3]).astype(np.uint16) * 257
    assert close(enhancer(deep), on_cpu(deep))
    assert [largest for ((*_, largest),) in gpu.trt.builds] == [(1, 512, 512, 3), (4, 3, 256, 256)]


def test_the_next_frame_is_on_its_way_before_this_one_is_read(gpu, on_cpu, close):
    def reader(frame):
        for photo in PHOTOS:
            frame[...] = photo
            yield frame

    results = make().frames(reader(PHOTOS[0].copy()), 0.5, steady=False)
    first = next(results)
    assert gpu.calls["cuGraphLaunch"] == 2
    assert close([first, *results], [on_cpu(photo, 0.5) for photo in PHOTOS])


def test_an_engine_is_built_once_and_again_only_if_damaged(gpu, tmp_path):
    gpu.install("tensorrt")
    with ThreadPoolExecutor(2) as pool:  # the lock is a file's, so it holds for processes too
        list(pool.map(lambda _: make()(PHOTOS[0]), range(2)))
    assert len(gpu.trt.builds) == 1
    (cached,) = (tmp_path / "cache/engines").iterdir()
    cached.write_bytes(cached.read_bytes()[:1000])
    make()(PHOTOS[0])
    assert gpu.trt.timings_given == [b"", b"timed"]


def test_compiled_kernels_are_kept_for_the_next_process_and_this_driver(gpu, tmp_path):
    def compiles(*photos):
        before, enhancer = len(gpu.trt.compiled), make()
        for photo in photos:
            enhancer(photo)
        return len(gpu.trt.compiled) - before

    large, small = PHOTOS[0], PHOTOS[0][:9]
    assert [compiles(large), compiles(large, small), compiles(small, large)] == [1, 1, 0]
    (kernels,) = (tmp_path / "cache/rtx-kernels").iterdir()
    kernels.write_bytes(kernels.read_bytes()[:-3])
    assert [compiles(small), compiles(small)] == [1, 0]
    gpu.version = (13, 1)
    assert (compiles(small), len(gpu.trt.builds)) == (1, 1)


def test_the_callers_context_is_used_and_all_memory_comes_back(gpu):
    gpu.devices[7] = 0
    gpu.contexts.append(7)
    enhancer = make()
    for side in range(14, 7, -1):
        enhancer(dark_photo((side, 8)))
    assert (gpu.contexts, gpu.calls["cuDevicePrimaryCtxRetain"]) == ([7], 0)
    assert gpu.calls["cuGraphExecDestroy"] == 3
    del enhancer
    gc.collect()
    assert not gpu.blocks


def test_only_the_form_in_use_holds_memory_and_release_gives_back_all(gpu):
    enhancer, photo, free = make(), dark_photo((64, 64)), gpu.free_bytes
    enhancer(photo)
    enhancer(photo.astype(np.uint16))
    list(enhancer.frames([photo, photo]))
    workspace = 64 * 64 * gpu.trt.bytes_per_pixel
    assert [len(block) for block in gpu.blocks.values()].count(workspace) == 1
    enhancer.capacity.release()
    assert gpu.free_bytes == free


def test_a_full_gpu_first_gives_up_other_shapes_and_then_says_so(gpu):
    enhancer = make()
    enhancer(PHOTOS[0])
    gpu.free_bytes = 1000
    enhancer.runner.last_used.run(PHOTOS[0][None, :18])
    with pytest.raises(GpuError, match="too little free memory"):
        enhancer.runner.last_used.run(dark_photo((64, 64))[None])


def test_an_image_whose_engine_would_not_fit_goes_in_tiles(gpu, on_cpu, close):
    gpu.free_bytes, wide = 700_000_000, dark_photo((16, 1100))
    tiles = enhance_in_tiles(wide, on_cpu.runner, lambda *sides: max(sides) <= 512)
    assert close(make()(wide), np.hstack([tile.clip(0, 1) for _, tile in tiles]))
    assert {largest for ((*_, largest),) in gpu.trt.builds} == {(1, 3, 512, 512)}


def test_a_full_gpu_is_not_taken_for_a_bad_engine(gpu, build):
    engine = build()
    gpu.trt.bytes_to_load = 2 * gpu.free_bytes
    with pytest.raises(GpuMemoryError):
        Enhancer(engine)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_turing_gets_an_engine_without_fp32_matrix_products(gpu, on_cpu, precision):
    gpu.capability = 75
    enhancer = Enhancer(backend="tensorrt", precision=precision)
    assert psnr(enhancer(PHOTOS[1]), on_cpu(PHOTOS[1])) > 50


def test_a_gpu_older_than_turing_is_refused(gpu):
    gpu.capability = 61
    with pytest.raises(UnavailableError, match=r"needs SM 75 .* is SM 61; use --backend torch"):
        make()


def test_an_old_driver_is_named_whether_or_not_the_wheel_tells_its_cuda(
    gpu, either_library, cli, monkeypatch
):
    monkeypatch.setattr("tpcnet.workflows.build.check_against_stand_in", lambda *_: [])
    gpu.version = (12, 4)
    monkeypatch.setattr(library, "_is_installed", lambda name: name.endswith("cu13"))
    with pytest.raises(UnavailableError, match=r"runs CUDA 12\.4 .* 580 or later, or .*-cu12\]"):
        make()
    monkeypatch.setattr(library, "_is_installed", lambda _: False)
    result = cli("build", "--size", "32x32", "-o", "a.engine")
    assert result.status == 1
    assert "does not start on this NVIDIA driver" in result.err
    assert "error: 35" in result.err


def test_a_wide_range_is_captured_with_the_specialised_kernels(gpu):
    """The simulation also fails any context that outlives its runtime config or cache."""
    enhancer = make()
    enhancer(PHOTOS[0])
    gc.collect()
    enhancer(PHOTOS[1])
    assert gpu.calls["cuGraphLaunch"] == 2


def test_a_driver_that_lacks_a_function_is_called_old(gpu):
    gpu.lacks = {"cuCtxGetDevice"}
    with pytest.raises(UnavailableError, match="too old for the installed cuda-bindings"):
        make()


def test_the_default_engine_serves_either_way_up_and_has_others_built_for_the_rest(
    gpu, either_library, build, on_cpu, close, cli
):
    enhancer = Enhancer(engine := build())
    for size in [(48, 96), (96, 48), (1, 1), (19, 26)]:
        assert close(enhancer(dark_photo(size)), on_cpu(dark_photo(size)))
    assert (gpu.trt.builds, gpu.calls["cuGraphInstantiate"]) == ([], 4)
    if gpu.trt.is_rtx:
        assert cli("verify", engine, "--quick").out.endswith("passed\n")
    for other in dark_photo((64, 64)), PHOTOS[1].astype(np.uint16) * 257:
        assert close(enhancer(other), on_cpu(other))
    assert len(gpu.trt.builds) == 2


def test_without_its_graph_an_engine_says_what_it_serves(gpu, build, on_cpu, close):
    engine = build("--min-size", "8x8", "--max-size", "160x160", "--max-batch", 2)
    engine.with_suffix(".onnx").unlink()
    edit_sidecar(engine, lambda description: description["built_from"].update(sha256="0"))
    enhancer, batch = Enhancer(engine), np.stack(PHOTOS[:3])
    assert close(enhancer(batch), on_cpu(batch))
    with pytest.raises(ImageError, match="--min-size 4x4"):
        enhancer(dark_photo((4, 4)))
    with pytest.raises(ImageError, match=r"serves 8x8 to 160x160.*--max-size 24x200"):
        enhancer(dark_photo((24, 200)))
    with pytest.raises(ImageError, match="takes uint8 only"):
        enhancer(PHOTOS[0].astype(np.uint16))


def test_an_older_sidecar_and_an_engine_that_cannot_be_captured_still_run(
    gpu, build, on_cpu, close, caplog
):
    def as_older(description):
        del description["profiles"], description["activation_bytes"]
        description["plan_sha256"] = sha256(engine.read_bytes())

    engine = build("--max-size", "64x64", "--keep-interface")
    engine.write_bytes(engine.read_bytes().replace(b'"allocates": false', b'"allocates": true', 1))
    edit_sidecar(engine, as_older)
    assert load_engine(engine).profile.activation_bytes is None
    assert close(Enhancer(engine)(PHOTOS[1]), on_cpu(PHOTOS[1]))
    assert "without a CUDA graph" in caplog.text
    assert not gpu.trt.builds


def test_an_engine_from_elsewhere_names_both_sides_and_the_remedy(gpu, build):
    engine = build("--max-size", "160x160")
    gpu.capability = 89
    with pytest.raises(ModelError, match=r"SM 86, and does not load .*SM 89.*--max-size=160x160"):
        Enhancer(engine)
    engine.write_bytes(b"ftrt")
    with pytest.raises(ModelError, match=r"truncated.*tpcnet build .*a\.onnx"):
        Enhancer(engine)
    engine.with_suffix(".engine.json").unlink()
    with pytest.raises(ModelError, match="copy it along"):
        Enhancer(engine)
