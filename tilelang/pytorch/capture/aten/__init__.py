"""A rule for each of torch's operators that has a mapping of its own. Others go through torch's decompositions.

A rule is given the builder, the result's shape and dtype, and by name the operator's arguments, with nodes for tensors.
"""

from . import attention, elementwise, images, norms, products, reductions  # noqa: F401 (each adds its rules)
from .rules import RULES
from .views import CONVERSIONS, REARRANGEMENTS

__all__ = ["CONVERSIONS", "REARRANGEMENTS", "RULES"]
