"""Kernels that cut, renumber and walk structure."""
