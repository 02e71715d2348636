"""Several cameras, threads and processes on one `Enhancer`."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tpcnet import Enhancer
from tpcnet.core.sources import DEFAULT_GRAPH
from tpcnet.parity.probes import dark_photo

FORK_DURING_A_CALL = """
import os, signal, sys, threading, numpy as np, tpcnet
enhancer, photo = tpcnet.Enhancer(None, sys.argv[1], "fp32", 2), np.full((64, 64, 3), 9, np.uint8)
expected, busy = enhancer(photo), threading.Event()
def work():
    for _ in range(5):
        busy.set()
        enhancer(np.tile(photo, (3, 3, 1)))
(thread := threading.Thread(target=work)).start()
busy.wait()
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(int(not np.array_equal(enhancer(photo), expected)))
thread.join()
sys.exit(bool(os.waitpid(child, 0)[1]))
"""


def test_streams_do_not_affect_each_other():
    enhancer = Enhancer()
    videos = [[dark_photo((24, 40), light * k) for k in (1, 1.02, 0.99)] for light in (1, 4)]
    streams = [enhancer.stream() for _ in videos]
    in_turns = [list(map(lambda s, f: s(f), streams, pair)) for pair in zip(*videos, strict=True)]
    for index, video in enumerate(videos):
        alone = list(enhancer.frames(video))
        assert np.array_equal([pair[index] for pair in in_turns], alone)
        assert not np.array_equal(alone[1], enhancer.stream()(video[1]))


def test_a_pickle_keeps_the_settings_and_finds_the_model_from_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEFAULT_GRAPH, "a.onnx")
    enhancer, photo = Enhancer("a.onnx", "onnxruntime", strength=0.5), dark_photo((16, 24))
    monkeypatch.chdir(tmp_path.parent)
    copy = pickle.loads(stored := pickle.dumps(enhancer))
    assert len(stored) < 1000
    assert copy.choice == enhancer.choice
    assert np.array_equal(copy(photo), enhancer(photo))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("backend", ["auto", "onnxruntime", "openvino"])
def test_a_fork_during_another_threads_call_does_not_hang(backend):
    subprocess.run([sys.executable, "-c", FORK_DURING_A_CALL, backend], check=True, timeout=120)
