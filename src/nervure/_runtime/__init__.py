"""What every kernel stands on: vectors, compilation, threads, memory, random bits and BLAS."""
