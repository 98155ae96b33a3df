"""Makes equal weights one `Constant`, in all the graphs that are alive, so that they are held and uploaded once."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from ..graph.nodes import Constant, Node
from .rewriting import rewritten

_SAMPLES = 64
_constants: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def share_weights(outputs: Sequence[Node]) -> list[Node]:
    return rewritten(outputs, lambda x, _: replace(x, op=_shared(x.op)) if isinstance(x.op, Constant) else None)


def _shared(own: Constant) -> Constant:
    array = own.array
    if not array.size or any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True)):
        return own  # it takes no memory, however large it is
    key = array.shape, array.dtype, own.storage, array.flat[:: array.size // _SAMPLES | 1].tobytes()
    if (other := _constants.get(key)) is None or not _have_same_bits(other.array, array):
        other = _constants[key] = own
    return other


def _have_same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    bits = f"uint{8 * a.itemsize}"
    return (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides) or np.array_equal(a.view(bits), b.view(bits))
