from pathlib import Path

import pytest

from tpcnet.training.state import load_state


@pytest.mark.gpu
def test_compiled_training_on_a_gpu(cli, data):
    result = cli("train", data, "--device", "cuda", "--crop", 32, "--steps", 60, "-o", "run")
    assert result.status == 0, result.err
    losses = load_state(Path("run/state.safetensors")).progress.losses
    assert losses[-1][1] < losses[0][1]
