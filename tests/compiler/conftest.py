import pytest
import torch

from tests.compiler.graphs import abridged
from tpcnet.core.config import ModelConfig
from tpcnet.export.trace import trace
from tpcnet.model.colour import HSV, HVI, Lab


@pytest.fixture(scope="session")
def small(graph):
    return abridged(graph)


class ColourTrips(torch.nn.Module):
    """Into each colour space that is not affine, a little way across it, and back."""

    config = ModelConfig()

    def __init__(self):
        super().__init__()
        self.spaces = torch.nn.ModuleList([HSV(), HVI(), Lab()])

    def forward(self, image):
        return sum(space.to_rgb(space(image) * 0.9 + 0.02) for space in self.spaces) / 3


@pytest.fixture(scope="session")
def colour_trips():
    """Their operators without the network, which would take a minute for each space."""
    graph = trace(ColourTrips().eval(), plain=True)
    return graph.changed(graph.proto, form="simplified")
