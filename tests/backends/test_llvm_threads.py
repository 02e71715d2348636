"""No strip outlives its call, however the call ends."""

import signal
import time

import numpy as np
import pytest

from tests.backends.models import model_of
from tpcnet import UnavailableError
from tpcnet.backends import llvm
from tpcnet.core.pixels import to_network
from tpcnet.parity.probes import dark_photo

try:
    llvm.precisions("cpu")
except UnavailableError as error:
    pytest.skip(str(error), allow_module_level=True)

from tpcnet.backends.llvm.runner import FusedRunner
from tpcnet.compiler.cpu.target import usable_targets


def interrupt(runner, batch, delay):
    """With Ctrl-C held down: it strikes whenever the runner's Python code is running."""

    def strike(_, frame):
        while frame and not frame.f_code.co_filename.endswith("runner.py"):
            frame = frame.f_back
        if frame:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, strike)
    signal.setitimer(signal.ITIMER_REAL, delay, 0.0005)
    try:
        while True:
            runner(batch)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_after_ctrl_c_nothing_is_running_and_the_next_result_is_right(graph):
    runner = FusedRunner(model_of(graph), usable_targets()[0], 7)
    batch = to_network(dark_photo((400, 400))[None])
    expected = runner(batch)
    for delay in np.linspace(0.001, 0.03, 8):
        with pytest.raises(KeyboardInterrupt):
            interrupt(runner, batch, delay)
        left = runner._memory[::64].copy()
        time.sleep(0.03)
        assert np.array_equal(runner._memory[::64], left)
        assert np.array_equal(runner(batch), expected)


def test_where_no_thread_can_start_the_caller_runs_every_strip(graph, monkeypatch):
    batch, target = to_network(dark_photo((170, 40))[None]), usable_targets()[0]
    expected = FusedRunner(model_of(graph), target, 5)(batch)
    monkeypatch.setattr("tpcnet.compiler.cpu.threads._STACK_BYTES", 1 << 60)
    assert np.array_equal(FusedRunner(model_of(graph), target, 5)(batch), expected)
