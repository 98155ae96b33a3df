"""The parts of `cut_long_axes`: what can go chunk by chunk, the IR of a cut, and what that costs."""
