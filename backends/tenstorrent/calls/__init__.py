"""The device calls that generated kernels make."""
