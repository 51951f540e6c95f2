"""CPU kernels of the sequence family."""
