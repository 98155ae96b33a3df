"""Whether a Python function would do again what it did before."""
