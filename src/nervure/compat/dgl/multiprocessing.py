"""`dgl.multiprocessing`: PyTorch's, since the kernels' threads need no help across a fork."""

from torch.multiprocessing import *  # noqa: F403
from torch.multiprocessing import Process, spawn

__all__ = ["Process", "spawn"]
