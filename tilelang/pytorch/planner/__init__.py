"""Groups a graph's nodes into kernels, in floats or in integers, and compiles them."""
