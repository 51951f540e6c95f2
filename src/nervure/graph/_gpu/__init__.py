"""The graph ops on a GPU."""
