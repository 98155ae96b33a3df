"""From tile IR to formulas: what each store computes, over the whole tensor, with the author's blocks gone."""
