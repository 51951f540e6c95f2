"""CPU kernels of the dense family."""
