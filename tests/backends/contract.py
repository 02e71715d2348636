"""One contract, on every backend of the registry. The judge runs each task's graph as written."""

import functools
import weakref

import numpy as np
import pytest

from tpcnet import ImageError
from tpcnet.backends import BACKENDS, Choice
from tpcnet.backends.adapter import OnnxRunner
from tpcnet.backends.contract import Task
from tpcnet.backends.model import Model
from tpcnet.backends.onnxruntime import OrtSession
from tpcnet.core.pixels import to_network, to_unit
from tpcnet.core.sources import locate
from tpcnet.graph.grid import grid_of
from tpcnet.parity.probes import dark_photo

PHOTO, OTHER = dark_photo((37, 50))[None], dark_photo((37, 50), 3)[None]
BATCH = to_network(PHOTO)


def load(backend, device):
    return Choice(backend, device, "fp32").load(Model(locate(None)), 2)


@functools.cache
def judge():
    choice = Choice("onnxruntime", "cpu", "fp32")
    return OnnxRunner(Model(locate(None)), choice, lambda graph: OrtSession(graph, 2))


def result_of(runner, task):
    """Statistics are each backend's own, so they are judged by the picture that they lead to."""
    if task in (Task.ENHANCE, Task.ENHANCE_BYTES, Task.ENHANCE_FLOATS):
        given = {Task.ENHANCE: BATCH, Task.ENHANCE_BYTES: PHOTO}.get(task, to_unit(PHOTO))
        return runner.run(task, given)[0]
    parts = runner.statistics_parts()
    none = np.zeros(parts.length, np.float32)
    held = runner.run(Task.MEASURE, to_network(OTHER), none, none + 1)[1]
    if task is Task.MEASURE:
        return runner.run(task, BATCH, held, none + 0.25)[0]
    if task is Task.MEASURE_FIRST_SCALE:
        first = slice(parts.first_scale.stop)
        held[first] = runner.run(task, BATCH, none, none + 1)[-1][first]
    return runner.run(Task.TILE, BATCH, held, grid_of((16, 24), (96, 120)))[0]


class Contract:
    """The module of a subclass gives the fixture `runner`."""

    @pytest.mark.parametrize("task", Task)
    def test_it_does_each_task_or_says_why_not(self, runner, task):
        if runner.why_rigid() and task is not runner.stored_task:
            with pytest.raises(ImageError, match=runner.why_rigid()):
                runner.run(task, BATCH)
            return
        found, expected = result_of(runner, task), result_of(judge(), task)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert np.abs(found - expected.astype(float)).max() <= (
            1 if found.dtype == np.uint8 else 2e-4
        )

    def test_results_are_new_arrays_and_inputs_stay_as_they_were(self, runner):
        given = PHOTO.copy()
        pending = [runner.start(images) for images in (given, OTHER)]
        first, second = (result() for result in pending)
        assert first.shape == PHOTO.shape
        assert not np.array_equal(first, second)
        assert np.array_equal(given, PHOTO)
        runner.release()
        assert np.array_equal(runner.start(PHOTO)(), first)

    def test_images_of_a_batch_do_not_affect_each_other(self, runner):
        together = runner(to_network(np.concatenate([OTHER, PHOTO])))
        assert np.abs(together[1:] - runner(BATCH)).max() < 2e-4

    def test_it_is_freed_at_once_with_all_its_memory(self, runner):
        another = runner.choice.load(runner.model, 2)
        another(BATCH)
        left = weakref.ref(another)
        del another
        assert left() is None

    def test_it_says_what_memory_a_size_needs(self, runner):
        small, large = (runner.memory_for(Task.ENHANCE, 1, side, side) for side in (500, 2000))
        if runner.choice.device == "cpu" or large:
            assert 500 * 500 * 100 < small.total < large.total < 2000 * 2000 * 6000
        assert runner.free_memory() > 0
        assert bool(runner.gpu) == BACKENDS[runner.choice.backend].takes_gpu_arrays
