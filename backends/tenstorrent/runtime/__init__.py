"""Runs a described program: on the built-in simulator or through ttnn, by the same steps."""
