"""Last stage: circular buffers, the three kernels, their settings, and the verifiers."""
