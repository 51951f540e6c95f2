"""The GPU entries of the ops that families share."""
