"""Small networks in each colour space. They are traced in a fraction of the whole one's minute."""

import functools
from pathlib import Path

import torch

from tpcnet.core.cache import Cached
from tpcnet.core.config import COLOUR_SPACES, ModelConfig
from tpcnet.export.trace import trace
from tpcnet.graph import parse_graph
from tpcnet.model import TPCNet
from tpcnet.model.network import Stage

OTHER_SPACES = [space for space in COLOUR_SPACES if space != ModelConfig().colour_space]


@functools.cache
def shallow_network(space):
    """Seeded, with one stage where the whole has seven. Only its ends depend on the space."""
    torch.manual_seed(0)
    model = TPCNet(config := ModelConfig(space, without=("rfe",)))
    model.encoder = model.decoder = torch.nn.ModuleList()
    model.middle = Stage(config.widths[0], config.heads[0], cam=True)
    return model.eval()


def shallow_graph(space, plain=False):
    """Traced once for all workers."""
    entry = Cached("graphs", "shallow", space, plain)
    content = entry.read_or_make(lambda: trace(shallow_network(space), plain).to_bytes())
    return parse_graph(content, Path(space))
