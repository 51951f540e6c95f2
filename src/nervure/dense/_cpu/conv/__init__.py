"""Three algorithms for convolution, each a plan and its kernels, and the choice among them."""
