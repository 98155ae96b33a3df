"""How a kernel describes its parameters, their sizes, and its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..ir import nodes
from ..ir.nodes import Expr, Var
from .buffers import Buffer, extents_from
from .dtypes import dtype_name
from .scalar import Scalar
from .tracer.builder import current, refusal


@dataclass(frozen=True, eq=False)
class TensorType:
    """What a tensor annotation evaluates to. Whatever is None is taken from the argument."""

    extents: tuple[Expr | None, ...] | None = None
    dtype: str | None = None
    scope: str = nodes.GLOBAL


class _TensorAnnotation:
    """`T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`: a contiguous, row-major tensor."""

    def __init__(self, scope: str) -> None:
        self._scope = scope

    def __call__(
        self, shape: Any, dtype: Any = "float32", data: Any = None, scope: str | None = None
    ) -> TensorType:
        if data is not None:
            raise refusal(
                "a tensor that aliases another's data is not supported", "index the original tensor"
            )
        sizes = shape if isinstance(shape, Sequence) else [shape]
        extents = tuple(None if size is int else extents_from([size])[0] for size in sizes)
        return TensorType(extents, None if dtype in (None, Any) else dtype_name(dtype), scope or self._scope)

    def __getitem__(self, key: Any) -> TensorType:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and not isinstance(key[1], int | Scalar | Expr)
        return self(*key) if has_dtype else self(key)

    def __or__(self, _: Any) -> "_TensorAnnotation":
        return self  # as in `T.Tensor | None`


Tensor = _TensorAnnotation(nodes.GLOBAL)
SharedBuffer = _TensorAnnotation(nodes.SHARED)
FragmentBuffer = _TensorAnnotation(nodes.FRAGMENT)


class Ref:
    """Annotates a macro's parameter: assigning to it assigns to the caller's variable or element."""


# One variable for each name, so that sizes of one name are one size wherever they were made.
_DYNAMIC_SIZES: dict[tuple[str, str], Var] = {}


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the tensors at each call. Several names give a tuple."""
    dtype = _size_dtype(dtype)
    return _one_or_all(
        [Scalar(_DYNAMIC_SIZES.setdefault((n, dtype), nodes.var(n, dtype))) for n in _split(name)]
    )


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the tensors and compiled in. Several names give a tuple."""
    interface = current("`T.const`").interface
    return _one_or_all([interface.constant_size(each, _size_dtype(dtype)) for each in _split(name)])


def empty(*shape: Any, dtype: Any = "float32") -> Buffer:
    """An uninitialised output, which the function must return."""
    if len(shape) == 2 and (isinstance(shape[0], Sequence) or isinstance(shape[1], str)):
        shape, dtype = shape[:1], shape[1]
    extents = extents_from(shape[0] if len(shape) == 1 else shape)
    return current("`T.empty`").interface.output(extents, dtype)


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
