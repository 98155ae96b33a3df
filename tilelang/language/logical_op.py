"""Whether any or all of a buffer's elements are true."""

from functools import reduce
from itertools import product
from math import prod
from typing import Any

from tvm import tirx

from ..ir import nodes
from . import arithmetic
from .allocate import alloc_var
from .buffers import as_slice
from .loops import each_index
from .scalar import Scalar
from .statements.builder import current

_MOST_TERMS = 64  # up to here the result is a plain expression, which may stand anywhere


def any_of(buffer: Any) -> Scalar:
    """Whether some element of a buffer or slice is not zero."""
    return _connected("`T.any_of`", "or", buffer)


def all_of(buffer: Any) -> Scalar:
    """Whether no element of a buffer or slice is zero."""
    return _connected("`T.all_of`", "and", buffer)


def _connected(what: str, word: str, buffer: Any) -> Scalar:
    part, start = as_slice(buffer, f"the operand of {what}"), word == "and"
    sizes = [size for size in map(nodes.as_int, part.long_extents) if size is not None]
    if len(sizes) == len(part.long_extents) and prod(sizes) <= _MOST_TERMS:
        elements = (part.element(at) for at in product(*map(range, sizes)))
        return Scalar(reduce(lambda a, b: arithmetic.logical(word, a, b), elements, arithmetic.expression(start)))
    current(what).require_statement(f"{what} of more than {_MOST_TERMS} elements")
    found = alloc_var("bool", init=start)
    found.buffer.name = what.strip("`").removeprefix("T.")
    with each_index(tirx.ForKind.SERIAL, part.long_extents) as at:
        found.store(arithmetic.logical(word, found, part.element(at)))
    return Scalar(found.asobject())
