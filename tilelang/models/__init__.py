"""From the graph of a whole model to kernels, and running those in order. Nothing here needs torch."""
