"""Times nervure and its peers on the same inputs. Run `python -m benchmarks --help`.

Workers import this package in the peers' environments, so its modules import only NumPy (1 or 2) at the top.
"""
