"""The CPU kernels of the point-cloud family."""
