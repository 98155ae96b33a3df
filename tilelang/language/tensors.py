"""How a kernel describes its parameters, their sizes, and its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..ir import nodes
from ..ir.nodes import Expr, Var
from .buffers import Buffer, extents_from
from .dtypes import ADDRESSES, dtype_name
from .pointers import Pointer
from .scalar import Scalar
from .statements.builder import current, refusal
from .view_op import view


@dataclass(frozen=True, eq=False)
class TensorType:
    """What a tensor annotation evaluates to. Whatever is None is taken from the argument."""

    extents: tuple[Expr | None, ...] | None = None
    dtype: str | None = None
    scope: str = nodes.GLOBAL
    strides: tuple[Expr | None, ...] | None = None  # None for a contiguous tensor

    def mapped(self, function: Callable[[Expr], Expr]) -> "TensorType":
        """With `function` of each size and stride."""

        def each(sizes: tuple[Expr | None, ...] | None) -> tuple[Expr | None, ...] | None:
            return sizes and tuple(None if size is None else function(size) for size in sizes)

        return replace(self, extents=each(self.extents), strides=each(self.strides))


class _TensorAnnotation:
    """`T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`: a contiguous, row-major tensor."""

    def __init__(self, scope: str) -> None:
        self._scope = scope

    def __call__(self, shape: Any, dtype: Any = "float32", data: Any = None, scope: str | None = None) -> Any:
        if data is not None:
            return view(data, shape, dtype)
        return TensorType(_sizes(shape), None if dtype in (None, Any) else dtype_name(dtype), scope or self._scope)

    def __getitem__(self, key: Any) -> TensorType:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and not isinstance(key[1], int | Scalar | Expr)
        return self(*key) if has_dtype else self(key)

    def from_ptr(self, pointer_var: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
        return make_tensor(pointer_var, shape, dtype, strides)

    def __or__(self, _: Any) -> "_TensorAnnotation":
        return self  # as in `T.Tensor | None`


class _StridedAnnotation:
    """`T.StridedTensor(shape, strides, dtype)`, also with brackets: a tensor whose strides count elements."""

    def __call__(
        self, shape: Any, strides: Any, dtype: Any = "float32", scope: str | None = None, *, data: Any = None
    ) -> Any:
        if data is not None:
            return view(data, shape, dtype, strides)
        contiguous, steps = Tensor(shape, dtype, scope=scope), _sizes(strides)
        if len(steps) != len(contiguous.extents):
            raise refusal(f"{len(steps)} strides are given for {len(contiguous.extents)} axes")
        return replace(contiguous, strides=steps)

    def __getitem__(self, key: Any) -> TensorType:
        return self(*key)


def _sizes(given: Any) -> tuple[Expr | None, ...]:
    sizes = given if isinstance(given, Sequence) else [given]
    return tuple(None if size is int else extents_from([size])[0] for size in sizes)


Tensor = _TensorAnnotation(nodes.GLOBAL)
StridedTensor = _StridedAnnotation()
LocalBuffer = _TensorAnnotation(nodes.LOCAL)
SharedBuffer = _TensorAnnotation(nodes.SHARED)
FragmentBuffer = _TensorAnnotation(nodes.FRAGMENT)


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """The tensor that the caller passes for a `T.ptr` parameter. Each later call for it gives a view of the first."""
    builder, source = current("`T.make_tensor`"), ptr.tensor if isinstance(ptr, Pointer) else ptr
    if isinstance(source, Buffer):
        return view(source, shape, dtype, strides)
    if not isinstance(ptr, Pointer):
        raise refusal(*ADDRESSES)
    stated = Tensor(shape, dtype) if strides is None else StridedTensor(shape, strides, dtype)
    stated = stated.mapped(builder.bounds.simplest)
    sizes = [size for size in (*stated.extents, *(stated.strides or ())) if size is not None]
    if nodes.find(sizes, nodes.Load) or nodes.mentions(sizes, [v for block in builder.blocks for v in block.variables]):
        message = f"the shape of `{ptr.name}` cannot depend on an index, nor on the contents of a tensor"
        raise refusal(message, "state that of the whole tensor, and slice it")
    ptr.tensor = builder.interface.declare(ptr.name, stated)
    return ptr.tensor


def match_buffer(
    param: Any, shape: Any, dtype: Any = "float32", *, strides: Any = None, align: Any = 0, offset_factor: Any = 0
) -> Buffer:
    """TVM's spelling of `make_tensor`. The alignments are hints."""
    return make_tensor(param, shape, dtype, strides or None)


class Ref:
    """Annotates a macro's parameter: assigning to it assigns to the caller's variable or element."""


_VARIABLES: dict[tuple[str, str], Var] = {}


def named_scalar(name: str, dtype: str) -> Scalar:
    """A dynamic size or a scalar parameter. Those of one name are one value, wherever they were made."""
    return Scalar(_VARIABLES.setdefault((name, dtype), nodes.var(name, dtype)))


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the tensors at each call. Several names give a tuple."""
    return _one_or_all([named_scalar(each, _size_dtype(dtype)) for each in _split(name)])


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the tensors and compiled in. Several names give a tuple."""
    interface = current("`T.const`").interface
    return _one_or_all([interface.constant_size(each, _size_dtype(dtype)) for each in _split(name)])


def empty(*shape: Any, dtype: Any = "float32") -> Buffer:
    """An uninitialised output, which the function must return."""
    sizes = list(shape)
    if len(sizes) == 2 and (isinstance(sizes[0], Sequence) or isinstance(sizes[1], str)):
        dtype = sizes.pop()
    extents = extents_from(sizes[0] if len(sizes) == 1 else sizes)
    return current("`T.empty`").interface.output(extents, dtype_name(dtype))


def _size_dtype(spelling: Any) -> str:
    dtype = dtype_name(spelling)
    if dtype not in ("int32", "int64"):
        raise refusal(f"a size must be int32 or int64, not {dtype}")
    return dtype


def _split(names: str) -> list[str]:
    parts = names.replace(",", " ").split() if isinstance(names, str) else []
    if not parts:
        raise refusal(f"a size needs a name, but got {names!r}", 'give a string such as "m, n"')
    return parts


def _one_or_all(sizes: list[Any]) -> Any:
    return sizes[0] if len(sizes) == 1 else tuple(sizes)
