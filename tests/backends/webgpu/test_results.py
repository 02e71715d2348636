"""What the adapter computes. Frames are tiny, since a software one takes 0.2 ms for each pixel."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
from hypothesis import example, given, settings

from tests.hostile_frames import hostile_frames
from tests.test_stability import is_tame, one_pixel, unclipped  # noqa: F401 (a fixture)
from tpcnet import Enhancer
from tpcnet.backends import Choice, webgpu
from tpcnet.backends.contract import Task
from tpcnet.backends.model import Model
from tpcnet.core.pixels import run_on_images, to_unit
from tpcnet.core.sources import locate
from tpcnet.graph.finishing import finish
from tpcnet.graph.half import to_half
from tpcnet.graph.session import Evaluator
from tpcnet.inference.tiling import enhance_in_tiles
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.parity.gates import measure
from tpcnet.parity.probes import dark_photo, extreme_frames, fit

pytestmark = pytest.mark.webgpu

SIZE = (32, 48)


@pytest.fixture(scope="module")
def enhancer(precision):
    return Enhancer(backend="webgpu", precision=precision)


@pytest.fixture(scope="module")
def on_cpu():
    return Enhancer(backend="onnxruntime", precision="fp32")


@pytest.fixture(scope="module")
def exact(graph):
    return Evaluator(graph).enhance


def load(path):
    """Not through `Enhancer`, whose first trial of a new model takes long on a software adapter."""
    return Choice("webgpu", "gpu", "fp16").load(Model(locate(path)))


def require_gate(results, expected, precision):
    parity = measure(np.asarray(results), np.asarray(expected))
    assert parity.passes(precision), parity


def test_floats_and_a_batch_of_bytes_of_an_odd_size(enhancer, exact, precision):
    floats = to_unit(dark_photo(SIZE))[None]
    require_gate(enhancer(floats), exact(floats), precision)
    batch = np.stack([dark_photo((29, 43), exposure) for exposure in (0.3, 3)])
    require_gate(enhancer(batch), exact(batch), precision)


def test_steady_video(enhancer, on_cpu, precision):
    frames = [to_unit(dark_photo(SIZE, exposure)) for exposure in (1, 1.03, 0.98)]
    steady = list(enhancer.frames(frames))
    require_gate(steady, list(on_cpu.frames(frames)), precision)
    assert not measure(np.array(steady), on_cpu(np.array(frames))).passes(precision)


def test_the_command_brightens_a_real_photo(enhancer, exact, precision, cli, shared):
    dark = read_photo(shared / "data/VILNC_Indoor/Test/Low/0001/low_level_1_1.JPG").rgb
    write_photo(Photo(dark := fit(dark, SIZE)), Path("a.png"))
    done = cli("enhance", "a.png", "-o", "b.png", "--backend", "webgpu", "--precision", precision)
    assert done.status == 0, done.err
    assert f"using webgpu {precision} on gpu" in done.err
    bright = read_photo(Path("b.png")).rgb
    require_gate(bright[None], exact(dark[None]), precision)
    assert bright.mean() > 2 * dark.mean()


@pytest.mark.parametrize("precision", ["fp16"], indirect=True)
class TestInFp16:
    """What only FP16 can get wrong, or what is too slow to do twice."""

    def test_hostile_frames_stay_tame(self, enhancer, unclipped, tmp_path):  # noqa: F811
        to_half(unclipped).save(tmp_path / "a.onnx")
        runner = load(tmp_path / "a.onnx")

        @settings(max_examples=6)
        @given(frame=hostile_frames(SIZE))
        @example(frame=one_pixel((64, 96)))
        def check(frame):
            assert is_tame(run_on_images(runner, frame[None]))

        check()
        for case in extreme_frames(SIZE):
            assert is_tame(run_on_images(runner, case.images)), case.name

    def test_a_fixed_graph_of_bytes(self, enhancer, exact, graph, tmp_path):
        finish(graph, SIZE, "fp16", uint8=True).save(tmp_path / "a.onnx")
        photo = dark_photo(SIZE)[None]
        require_gate(load(tmp_path / "a.onnx")(photo), exact(photo), "fp16")

    def test_the_server(self, enhancer, tmp_path):
        write_photo(Photo(dark := dark_photo(SIZE)), tmp_path / "a.png")
        command = [sys.executable, "-m", "tpcnet", "serve", "--port", "0", "--backend", "webgpu"]
        command += ["--precision", "fp16"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = f"{server.stdout.readline().split()[-1]}/enhance"
                body = (tmp_path / "a.png").read_bytes()
                answer = httpx.post(url, content=body, timeout=300, trust_env=False)
            finally:
                server.terminate()
        (tmp_path / "b.png").write_bytes(answer.raise_for_status().content)
        assert np.array_equal(read_photo(tmp_path / "b.png").rgb, enhancer(dark))

    def test_a_frame_too_large_for_one_buffer_goes_in_tiles(self, enhancer, on_cpu, monkeypatch):
        small = replace(webgpu.adapter(), largest_buffer=1_000_000)
        monkeypatch.setattr("tpcnet.backends.webgpu.session.adapter", lambda: small)
        photo = to_unit(dark_photo((8, 200)))

        def fits(*size):
            return enhancer.runner.largest_batch(Task.TILE, *size) > 0

        tiles, expected = list(enhance_in_tiles(photo, on_cpu.runner, fits)), np.empty_like(photo)
        assert len(tiles) > 1
        for place, tile in tiles:
            expected[place] = tile
        require_gate(enhancer(photo)[None], expected[None], "fp16")
