"""The GPU entries of the dense family."""
