from pathlib import Path

import pytest

from tpcnet.training.state import load_state


@pytest.mark.gpu
def test_compiled_training_on_a_gpu(cli, data):
    result = cli("train", data, "--device", "cuda", "--crop", 32, "--steps", 60, "-o", "run")
    assert result.status == 0, result.err
    losses = load_state(Path("run/state.safetensors")).progress.losses
    assert losses[-1][1] < losses[0][1]


@pytest.mark.gpu
def test_a_cuda_graph_learns_as_single_kernels_do(cli, small_run):
    losses = []
    for folder, options in (("graph", []), ("single", ["--no-cuda-graph"])):
        result = cli(*small_run, "--device", "cuda", "--steps", 40, *options, "-o", folder)
        assert result.status == 0, result.err
        losses.append(load_state(Path(folder, "state.safetensors")).progress.losses[-1][1])
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
