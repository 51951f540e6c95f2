"""CPU kernels of the graph family."""
