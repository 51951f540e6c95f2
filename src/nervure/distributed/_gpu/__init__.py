"""The GPU entries of the ops that pass between ranks."""
