"""The point-cloud ops on a GPU."""
