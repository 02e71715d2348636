import warnings

import pytest
import torch

from tpcnet.bench.ablations import ABLATIONS
from tpcnet.core.config import ModelConfig
from tpcnet.export.flops import count_cost
from tpcnet.model import TPCNet


def test_the_papers_figure():
    assert f"{count_cost(TPCNet(ModelConfig('hvi')).eval(), (256, 256)).paper_gflops:.2f}" == "8.76"


def test_the_count_is_fvcores():
    model = TPCNet().eval()
    with warnings.catch_warnings(action="ignore"):
        from fvcore.nn import FlopCountAnalysis

        counted = FlopCountAnalysis(model, torch.zeros(1, 3, 32, 48)).by_operator()
    assert count_cost(model, (32, 48)).multiply_accumulates == counted["conv"] + counted["matmul"]


@pytest.mark.parametrize("name", ABLATIONS)
def test_ablations_cost_what_the_paper_says(name):
    without, parameters, gflops = ABLATIONS[name]
    cost = count_cost(TPCNet(ModelConfig("hvi", without=without)).eval(), (256, 256))
    assert cost.parameters / 1e6 == pytest.approx(parameters, abs=0.01)
    assert cost.paper_gflops == pytest.approx(gflops, abs=0.015)
