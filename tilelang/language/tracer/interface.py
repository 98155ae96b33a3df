"""The parameters and outputs of the function that is being traced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from ...errors import CompileError, located
from ...ir import nodes
from ...ir.nodes import Expr, Span, Var
from ..buffers import Buffer
from ..dtypes import NIBBLES
from ..pointers import Pointer, ptr
from ..scalar import DType, Scalar
from ..statements.builder import here, reads_memory, refusal
from ..tensors import Tensor, TensorType, named_scalar
from ..view_op import seen_as, stored_as, stored_strides


@dataclass(frozen=True)
class Argument:
    """A run-time argument, as far as tracing may know it. The parameter holds this until it is annotated."""

    name: str
    known_shape: tuple[int, ...] | None = None
    known_dtype: str | None = None
    known_strides: tuple[int, ...] | None = None  # in elements

    @property
    def shape(self) -> tuple[int, ...]:
        return self._missing("shape") if self.known_shape is None else self.known_shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self._missing("layout") if self.known_strides is None else self.known_strides

    @property
    def dtype(self) -> DType:
        return DType(self.known_dtype or self._missing("dtype"))

    @property
    def description(self) -> str:
        return f"the parameter `{self.name}`, which has no annotation"

    @property
    def hint(self) -> str:
        return f"declare it first: `{self.name}: T.Tensor(shape, dtype)`"

    def in_nibbles(self) -> "Argument":
        """As a tensor of bytes counts if each holds two elements."""
        shape, strides = self.known_shape, self.known_strides
        return replace(
            self,
            known_shape=shape and (*shape[:-1], shape[-1] * 2),
            known_strides=strides and (*(stride * 2 for stride in strides[:-1]), 1),
        )

    def _missing(self, what: str) -> NoReturn:
        raise refusal(f"the {what} of `{self.name}` is not known", "state it in the annotation, or pass a tensor")

    def __getitem__(self, *_: Any) -> NoReturn:
        raise refusal(f"cannot index {self.description}", self.hint)

    __setitem__ = __getitem__


class _Output(Buffer):
    """A `T.empty` or `T.alloc_global` tensor. It becomes a parameter, so its name must differ from the others'."""

    def __init__(self, extents: Sequence[Expr], dtype: Any, taken_names: set[str]) -> None:
        super().__init__(extents, dtype, nodes.GLOBAL)
        self._taken_names = taken_names

    def _final_name(self) -> str:
        name = self.name or "output"
        while name in self._taken_names:
            name += "_"
        self._taken_names.add(name)
        return name


class SizesFound(BaseException):
    """An annotation has given values to `T.const` sizes, so tracing must start again with those."""


def is_run_time_annotation(annotation: Any) -> bool:
    return annotation is Tensor or annotation is ptr or isinstance(annotation, TensorType | DType | ptr)


class Interface:
    """`sizes` holds the values of `T.const` sizes and gains those that are found. It is None if lazy."""

    def __init__(self, arguments: Mapping[str, Any], sizes: dict[str, int] | None) -> None:
        self._arguments = arguments
        self._sizes = sizes
        self._unknown_sizes: dict[Var, Span | None] = {}
        self._declared: dict[str, Buffer | Scalar] = {}
        self._outputs: dict[Buffer, Span | None] = {}
        self._pointers: dict[str, Span | None] = {}
        self._workspaces: list[Buffer] = []
        self._nibbles: list[Buffer] = []
        self._taken_names = set(arguments)
        self.size_names: set[str] = set()

    def declare(self, name: str, annotation: Any) -> Buffer | Scalar | Pointer:
        """Makes `name` a run-time parameter."""
        if annotation in (int, float, bool) and self._sizes is None:
            annotation = DType(annotation)
        if not is_run_time_annotation(annotation):
            raise refusal(
                f"the annotation of `{name}` is neither a tensor nor a dtype",
                f"write `{name}: T.Tensor(shape, dtype)` or, for a scalar, `{name}: T.int32`",
            )
        if annotation is ptr or isinstance(annotation, ptr):
            self._pointers[name] = here()
            return Pointer(name)
        if isinstance(annotation, DType):
            self._declared[name] = named_scalar(name, str(annotation))
        else:
            self._declared[name] = self._tensor(name, TensorType() if annotation is Tensor else annotation)
        return self._declared[name]

    def _tensor(self, name: str, stated: TensorType) -> Buffer:
        if stated.scope != nodes.GLOBAL:
            raise refusal(f"the parameter `{name}` must be in global memory, not {stated.scope!r}")
        given = self._arguments[name]
        argument = given if isinstance(given, Argument) else Argument(name)
        dtype = stated.dtype or str(argument.dtype)
        if dtype in NIBBLES:
            argument = argument.in_nibbles()
        extents = [None] * len(argument.shape) if stated.extents is None else stated.extents
        if argument.known_shape is not None:
            self._match(name, extents, argument.known_shape)
        sizes = [nodes.const(argument.shape[axis]) if e is None else e for axis, e in enumerate(extents)]
        strides = None
        if stated.strides is not None:
            if argument.known_strides is not None:
                self._match(name, stated.strides, argument.known_strides)
            strides = [nodes.const(argument.strides[axis]) if s is None else s for axis, s in enumerate(stated.strides)]
        steps = strides and stored_strides(strides, dtype)
        return self._seen(Buffer(*stored_as(sizes, dtype, nodes.GLOBAL), nodes.GLOBAL, name, steps), sizes, dtype)

    def _seen(self, storage: Buffer, extents: Sequence[Expr], dtype: str) -> Buffer:
        if dtype in NIBBLES:
            self._nibbles.append(storage)
        return seen_as(storage, extents, dtype)

    def _match(self, name: str, extents: Sequence[Expr | None], shape: tuple[int, ...]) -> None:
        if len(extents) != len(shape):
            raise ValueError(located(f"`{name}` must have {len(extents)} axes, but has shape {shape}", here()))
        pairs = reversed(list(zip(extents, shape, strict=True)))
        found = {e.name: size for e, size in pairs if e is not None and e in self._unknown_sizes}
        if found and self._sizes is not None:
            self._sizes.update(found)
            raise SizesFound

    def constant_size(self, name: str, dtype: str) -> int | Scalar:
        if self._sizes is None:
            raise refusal("`T.const` works only in the body of a `@tilelang.jit` function", "use `T.dynamic`")
        self.size_names.add(name)
        if name in self._sizes:
            return self._sizes[name]
        variable = nodes.var(name, dtype)
        self._unknown_sizes[variable] = here()
        return Scalar(variable)

    def require_sizes(self) -> None:
        for variable, span in self._unknown_sizes.items():
            raise CompileError(
                f"no tensor argument gives the size `{variable.name}`",
                span,
                f"make it a whole dimension in an annotation, or pass `{variable.name}=` by keyword",
            )

    def output(self, extents: Sequence[Expr], dtype: str) -> Buffer:
        buffer = self._allocated("an output", extents, dtype)
        self._outputs[buffer] = here()
        return buffer

    def workspace(self, extents: Sequence[Expr], dtype: str) -> Buffer:
        self._workspaces.append(self._allocated("a workspace", extents, dtype))
        return self._workspaces[-1]

    def _allocated(self, role: str, extents: Sequence[Expr], dtype: str) -> Buffer:
        if any(map(reads_memory, extents)):
            raise refusal(f"the shape of {role} cannot depend on the contents of a tensor")
        return self._seen(_Output(*stored_as(extents, dtype, nodes.GLOBAL), self._taken_names), extents, dtype)

    def workspaces(self) -> list[Var]:
        return [buffer.storage.declaration for buffer in self._workspaces]

    def packed_names(self) -> list[str]:
        return [buffer.declaration.name for buffer in self._nibbles]

    def inputs(self) -> dict[str, Var]:
        for name, span in self._pointers.items():
            if name not in self._declared and self._sizes is None:
                raise CompileError(f"the pointer `{name}` never gets a shape", span, Pointer(name).hint)
        declared = ((name, self._declared[name]) for name in self._arguments if name in self._declared)
        return {name: p.storage.declaration if isinstance(p, Buffer) else p.asobject() for name, p in declared}

    def outputs(self, returned: Any) -> list[Var]:
        """The outputs in the order in which the function returned them."""
        items = [] if returned is None else returned if isinstance(returned, tuple | list) else [returned]
        if not all(isinstance(item, Buffer) and item in self._outputs for item in items):
            raise refusal("a kernel can return only tensors made by `T.empty`", "drop the rest from the `return`")
        if len(set(items)) != len(items):
            raise refusal("an output is returned twice")
        for buffer, span in self._outputs.items():
            if buffer not in items:
                raise CompileError("this output is never returned", span, "return every `T.empty` tensor")
        return [item.storage.declaration for item in items]
