"""The folder that `tilelang run` puts on PYTHONPATH."""
