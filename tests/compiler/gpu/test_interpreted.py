"""The real kernels in Triton's interpreter, against the oracle. It shows no speed and no race."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.backends.contract import result_of
from tests.compiler.graphs import colour_cube, noise
from tpcnet import Enhancer
from tpcnet.backends import Choice
from tpcnet.backends.contract import Task
from tpcnet.backends.model import Model
from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.expressions import Blocks
from tpcnet.compiler.gpu.frame import Word
from tpcnet.compiler.gpu.fusion import Kernel
from tpcnet.compiler.gpu.kernels import candidates
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.compiler.interpreter import compute, interpret, values
from tpcnet.compiler.program import Program
from tpcnet.core.pixels import psnr
from tpcnet.core.sources import locate
from tpcnet.graph.grid import grid_of
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.parity.probes import dark_photo

pytestmark = pytest.mark.triton
CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def launches():
    assert os.environ.get("TRITON_INTERPRET") == "1", "Triton reads it on import; set it outside"
    from triton.runtime.interpreter import interpreter_builder as builder

    from tpcnet.backends.cuda import launches

    with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
        # It takes a third of the time, and reports nothing outside Triton's debug mode.
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
        yield launches


def load(graph, backend="cuda", device="cuda"):
    return Choice(backend, device, "fp32").load(Model(locate(None), graph))


def workspace(launches, plan, shape):
    uploaded = launches.Uploaded(plan, CPU)
    uploaded.grid[:] = torch.tensor(grid_of((0, 0), shape[1:]))
    block = torch.from_numpy(np.zeros(plan.working_bytes(int(np.prod(shape))), np.uint8))
    return uploaded, launches.Workspace(uploaded, shape, block)


def as_planes(space, node, shape):
    """A view of a stored map, as N×C×H×W."""
    count, *sides = shape[0], *(side >> node.level for side in shape[1:])
    if g.is_view(node):
        return as_planes(space, node.source, shape)[:, node.first : node.first + node.channels]
    stored = space.buffers[node].numpy()
    if g.is_thin(node):
        return stored.reshape(-1, count, *sides).swapaxes(0, 1)
    return stored.reshape(count, *sides, -1).transpose(0, 3, 1, 2)[:, : node.channels]


def run_kernel_by_kernel(launches, graph, precision, batch, blocks_of, tolerance):
    """Holds each stored map against the oracle, and gives the result and the oracle's."""
    program, shape = Program(graph), (len(batch), *batch.shape[2:])
    plan, expected = Plan(program, precision), dict(values(program, batch))
    (uploaded, space), result = workspace(launches, plan, shape), np.full_like(batch, np.nan)
    words = [Word.SOURCE, Word.TARGET, Word.HEIGHT, Word.WIDTH]
    uploaded.frame[words] = torch.tensor([batch.ctypes.data, result.ctypes.data, *shape[1:]])
    checked = 0
    for kernel in plan.kernels:
        maps = [e for e in kernel.outputs if e in space.buffers and not g.is_statistic(e)]
        for blocks in blocks_of(plan, kernel):
            for node in maps:
                space.buffers[node].fill_(np.nan)
            for launch in space.launches(plan.code(kernel, blocks)):
                launch()
            assert all(space.buffers[node].isfinite().all() for node in maps), (kernel, blocks)
            for node, made in plan.lowered.made.items():
                if (made.source if g.is_view(made) else made) in maps:
                    error = np.abs(as_planes(space, made, shape) - expected[node]).max()
                    assert error <= tolerance * np.abs(expected[node]).max(), (node, blocks)
                    checked += 1
    assert checked > len(plan.kernels) / 2
    return result, expected[program.nodes[-1]]


def test_the_shipped_graph_in_fp16_kernel_by_kernel(launches, graph):
    batch = np.ascontiguousarray(dark_photo((8, 24))[None].transpose(0, 3, 1, 2) / np.float32(255))

    def first(_plan, kernel):
        return candidates(kernel)[:1]

    assert psnr(*run_kernel_by_kernel(launches, graph, "fp16", batch, first, 0.02)) > 55


def test_every_way_to_share_out_the_work_in_fp32(launches, small):
    seen = set()

    def each_once(_plan, kernel):
        """Kernels with the same kinds of product are written in the same way."""
        products = (e for e in kernel.computed if isinstance(e, g.Dense))
        kind = frozenset((e.size, e.is_halved, e.spreads) for e in products), bool(kernel.statistic)
        new = [blocks for blocks in candidates(kernel) if (kind, blocks) not in seen]
        seen.update((kind, blocks) for blocks in new)
        return new or candidates(kernel)[:1]

    found, expected = run_kernel_by_kernel(launches, small, "fp32", noise(8, 40), each_once, 1e-4)
    assert np.abs(found - expected).max() < 1e-4


def test_a_batch_of_floats_at_an_odd_size(small):
    images = noise(9, 3, 2).transpose(0, 2, 3, 1)
    found, expected = (
        runner.run(Task.ENHANCE_FLOATS, images)[0]
        for runner in (load(small), load(small, "onnxruntime", "cpu"))
    )
    assert np.abs(found - expected).max() < 1e-4


def test_shared_statistics_and_tiles(small, monkeypatch):
    monkeypatch.setattr("tests.backends.contract.BATCH", noise(16, 16))
    monkeypatch.setattr("tests.backends.contract.OTHER", dark_photo((8, 8), 3)[None])
    for task in Task.MEASURE, Task.TILE:
        expected = result_of(load(small, "onnxruntime", "cpu"), task)
        assert np.abs(result_of(load(small), task) - expected).max() < 2e-4


def test_the_colour_spaces(colour_trips):
    expected = interpret(Program(colour_trips), colour_cube())
    assert np.abs(load(colour_trips)(colour_cube()) - expected).max() < 2e-5


def test_enhance_works_and_says_that_it_is_interpreted(cli, tmp_path, caplog):
    write_photo(Photo(photo := dark_photo((7, 13))), tmp_path / "dark.png")
    result = cli("enhance", "dark.png", "-o", "bright.png", "--backend", "cuda")
    assert result.status == 0, result.err
    assert "interpreted" in result.err + caplog.text
    expected = Enhancer(backend="onnxruntime")(photo)
    assert np.abs(read_photo(tmp_path / "bright.png").srgb() - expected.astype(int)).max() <= 1
    assert Enhancer().choice.device == "cpu"


def test_offsets_past_32_bits(launches, graph):
    """The second image starts there. Only each image's first program runs, so few pages exist."""
    plan, shape = Plan(Program(graph), "fp16"), (2, 8192, 4608)
    kernel = next(k for k in plan.kernels if (k.outputs[0].level, k.outputs[0].channels) == (0, 64))
    (source,), (target,) = kernel.reads, kernel.outputs
    _, space = workspace(launches, plan, (2, 8, 8))
    for node in source, target:
        space.buffers[node] = torch.from_numpy(np.zeros(np.prod(shape) * g.pitch(node), np.float16))
    assert len(space.buffers[target]) // 2 > 2**31
    as_planes(space, source, shape)[:, :, :8, :24] = noise(8, 24)[:, [0]]
    (launch,) = space.launches(plan.code(kernel, candidates(kernel)[0]))
    replace(launch, programs=(1, 2), arguments=(*launch.arguments[:-2], *shape[1:]))()
    first, second = as_planes(space, target, shape)[:, :, :4, :16]
    assert first.any()
    assert np.array_equal(first, second)


def test_sums_over_a_4k_frame(launches, graph):
    """Large blocks keep the interpreter quick. The values would overflow any sum in FP16."""
    program, shape = Program(graph), (1, 2160, 3840)
    plan, random = Plan(program, "fp16"), np.random.default_rng(0)
    _, space = workspace(launches, plan, shape)
    originals = {plan.lowered.made[node]: node for node in program.statistics}
    moments, attention = [kernel for kernel in plan.kernels if kernel.statistic][:2]

    def measured(kernel, blocks):
        for launch in space.launches(plan.code(kernel, blocks)):
            launch()
        return space.buffers[kernel.statistic].float().numpy()

    plane = as_planes(space, moments.statistic.source, shape)
    plane[:] = random.normal(-11, 0.01, plane.shape)
    expected = compute(originals[moments.statistic], plane).ravel()
    np.testing.assert_allclose(measured(moments, Blocks(16384, 4)), expected, 1e-5)

    # A map that repeats a patch has that patch's cosines.
    statistic, patch = attention.statistic, random.normal(3, 9, (8, 8, 32)).astype(np.float16)
    space.buffers[statistic.source] = torch.from_numpy(np.tile(patch, (135, 240, 1)))
    band = patch.transpose(2, 0, 1)[None]
    expected = compute(originals[statistic], np.concatenate([band[:, :12], band[:, 16:28]], 1))[0]
    found = measured(Kernel([statistic], {statistic}), Blocks(4096, 4)).reshape(16, 16)[:12, :12].T
    assert np.abs(found - expected).max() < 1e-3
