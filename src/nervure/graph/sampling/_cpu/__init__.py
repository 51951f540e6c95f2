"""The samplers' CPU kernels."""
