"""The optimisers on a GPU."""
