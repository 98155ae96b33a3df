"""A rule for each of torch's operators that has a mapping of its own. Others go through torch's decompositions.

A rule is given the builder, the result's shape and dtype, and by name the operator's arguments, with nodes for tensors.
"""

from . import attention, dropout, elementwise, images, indexing, launches, losses, norms, orders, products  # noqa: F401
from .decompositions import decomposition_of, has_own_decomposition
from .resizing import SEPARABLE, resampled
from .rules import RULES
from .views import CONVERSIONS, REARRANGEMENTS

__all__ = [
    "CONVERSIONS",
    "REARRANGEMENTS",
    "RULES",
    "SEPARABLE",
    "decomposition_of",
    "has_own_decomposition",
    "resampled",
]
