"""The first half of the pipeline: from tile ops to fused, vectorised loops that mean the same."""
