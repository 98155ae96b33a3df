"""Turns a Python function into kernel IR by running it with its statements intercepted. Not public."""
