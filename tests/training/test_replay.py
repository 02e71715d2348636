"""What a CUDA graph asks of a step, as far as a CPU can show it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tpcnet.training import learner, muon
from tpcnet.training.learner import Learner, fresh_model
from tpcnet.training.recipe import Recipe

_NEED_THE_HOST = ("_local_scalar_dense", "lift_fresh", "nonzero", "masked_select", "equal")


class StaysOnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket.__name__ not in _NEED_THE_HOST
        return func(*args, **kwargs or {})


def as_if_replayed(function):
    """It runs more than once on its first inputs, and always answers in the same tensors."""
    outputs = []

    def replay(inputs):
        if not outputs:
            outputs.extend(function(inputs))
        with StaysOnTheDevice():
            results = function(inputs)
        torch._foreach_copy_(outputs, results)
        return outputs

    return replay


def test_a_replayed_step_needs_no_host_and_learns_the_same(tiny_config, monkeypatch):
    for module in (learner, muon):
        monkeypatch.setattr(module, "Replayed", as_if_replayed)
    batches, losses = torch.rand(3, 2, 3, 16, 16) / 8, []
    for cuda_graph in (False, True):
        model, recipe = fresh_model(tiny_config(), 0), Recipe(rms=1, edge=1)
        student = Learner(
            model, recipe, torch.device("cpu"), bf16=False, compiled=False, cuda_graph=cuda_graph
        )
        losses.append([student.step(dark, 7 * dark, 0, 1e-3) for dark in batches])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


def test_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    ours = [torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 24), (12, 12))]
    first, theirs = [each.clone() for each in ours], [each.clone() for each in ours]
    optimisers = (
        muon.Muon(ours, 0.5, cuda_graph=False),
        torch.optim.Muon(theirs, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.1
            optimiser.step()
    for start, one, other in zip(first, ours, theirs, strict=True):
        assert (one - other).norm() < 0.02 * (other - start).norm()
