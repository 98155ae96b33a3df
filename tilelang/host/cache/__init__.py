"""The disk cache of compiled kernels."""
