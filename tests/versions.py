import pytest
import torch

newer_compiler = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="needs a newer PyTorch: see docs/frameworks.md"
)
