"""This folder goes on `PYTHONPATH`, so every name in it is importable at the top level: add none."""
