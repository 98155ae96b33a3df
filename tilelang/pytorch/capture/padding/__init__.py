"""Turns a graph with run-time sizes into one with fixed shapes, which is all that the planner sees.

Each run-time size gets a *capacity*, and tensors are padded to that. The padding may hold anything, so an operator that
mixes the elements along a padded axis is given a mask. Masks and positions are more inputs, which the host makes from
each call's sizes. A size that an operator cannot take in this way is *fixed* at its present value.
"""

from .static_graph import Rewritten, StaticGraph

__all__ = ["Rewritten", "StaticGraph"]
