"""Kernels of the built-in engine."""
