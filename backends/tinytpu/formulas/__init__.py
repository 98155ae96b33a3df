"""From tile IR to formulas: what each store computes over the whole tensor, without its blocking."""
