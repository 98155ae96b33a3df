"""Parameters that are declared as pointers, and get their shapes in the body. The caller passes a tensor."""

from dataclasses import dataclass
from typing import Any

from .buffers import Buffer
from .dtypes import ADDRESSES
from .statements.builder import current, refusal
from .tensors import StridedTensor, Tensor
from .view_op import view


class ptr:
    """Annotates a parameter that `T.make_tensor` gives a shape and a dtype. What it points to is a hint."""

    def __init__(self, dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False) -> None:
        if storage_scope != "global":
            raise refusal(f"a parameter must be in global memory, not {storage_scope!r}")


@dataclass(eq=False)
class Pointer:
    """What such a parameter holds."""

    name: str
    tensor: Buffer | None = None

    @property
    def description(self) -> str:
        return f"the pointer `{self.name}`"

    @property
    def hint(self) -> str:
        return f"give it a shape with `T.make_tensor({self.name}, shape, dtype)`, and index that"

    def __getitem__(self, *_: Any) -> Any:
        raise refusal(f"cannot index {self.description}", self.hint)

    __setitem__ = __getitem__

    def __add__(self, _: Any) -> Any:
        raise refusal(f"cannot compute with {self.description}", self.hint)

    __radd__ = __sub__ = __add__


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The tensor that the caller passes for a `T.ptr` parameter. Each later call for it gives a view of the first."""
    builder, source = current("`T.make_tensor`"), ptr.tensor if isinstance(ptr, Pointer) else ptr
    if isinstance(source, Buffer):
        return view(source, shape, dtype, strides)
    if not isinstance(ptr, Pointer):
        raise refusal(*ADDRESSES)
    stated = Tensor(shape, dtype) if strides is None else StridedTensor(shape, strides, dtype)
    ptr.tensor = builder.interface.declare(ptr.name, stated.mapped(builder.bounds.simplest))
    return ptr.tensor


def match_buffer(
    param: Any, shape: Any, dtype: Any = "float32", *, strides: Any = None, align: Any = 0, offset_factor: Any = 0
) -> Buffer:
    """TVM's spelling of `make_tensor`. The alignments are hints."""
    return make_tensor(param, shape, dtype, strides or None)
