"""The GPU entries of the sequence family."""
