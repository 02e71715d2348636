from tpcnet.backends.model import Model
from tpcnet.core.sources import locate


def model_of(graph):
    """For a graph that is in no file."""
    return Model(locate(None), graph)
