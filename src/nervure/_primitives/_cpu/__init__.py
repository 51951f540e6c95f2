"""CPU kernels of the shared ops. Any kernel may inline helpers from here."""
