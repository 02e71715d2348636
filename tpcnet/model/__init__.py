"""The paper's network and its checkpoints. Needs PyTorch; knows nothing of deployment."""

from tpcnet.model.checkpoint import load_checkpoint, save_checkpoint
from tpcnet.model.network import TPCNet

__all__ = ["TPCNet", "load_checkpoint", "save_checkpoint"]
