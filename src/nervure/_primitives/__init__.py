"""Ops that the families share."""
