"""What assigning to a name, and reading it, mean in a kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from operator import setitem
from typing import Any

from tvm import tirx

from ...ir import nodes
from .. import arithmetic
from ..buffers import Buffer, Element, Reference, Slice, VectorBuffer
from ..scalar import DType, Scalar, Symbol, is_run_time
from ..statements.builder import Block, Builder, Kind, out_of_scope, reads_memory, refusal, warn
from ..vectors import Vector, VectorVariable


@dataclass(frozen=True, eq=False)
class _Binding:
    value: Any
    block: Block
    outlives_block: bool  # true of a Python value that is the same whether or not the block runs
    read_in: set[Block] = field(default_factory=set)


class Namespace:
    """The names of one call of a kernel function or macro."""

    def __init__(self, builder: Builder, is_macro: bool) -> None:
        self.builder = builder
        self.is_macro = is_macro
        self._bindings: dict[str, _Binding] = {}

    def bind(self, name: str, value: Any) -> Any:
        block, old = self.builder.blocks[-1], self._bindings.get(name)
        is_only_value = old is None or old.value is value or (old.block is block and old.outlives_block)
        is_python = not (isinstance(value, Element | Vector) or is_run_time(value))
        outlives_block = is_python and (is_only_value or block.kind is Kind.LAUNCH)
        self._bindings[name] = _Binding(value, block, outlives_block)
        return value

    def read(self, name: str, value: Any) -> Any:
        binding = self._bindings.get(name)
        if binding and binding.value is value:  # or else the name is a comprehension's or a lambda's
            if not (binding.block.is_open or binding.outlives_block):
                raise out_of_scope(name, binding.block)
            binding.read_in.update(self.builder.blocks)
        return value

    def hold(self, name: str, value: Any) -> Any:
        return hold(self.builder, name, value)

    def assign(self, name: str, value: Any, previous: Callable[[], Any]) -> Any:
        """The new value of `name`. `previous` gives the old one, or raises NameError."""
        try:
            old = previous()
        except NameError:
            old = None
        if _is_stored_to(old, value):
            old.store(value)
            return old
        if isinstance(old, int | float | Scalar | Vector):
            self._warn_if_carried(name)
        value = self.hold(name, value)
        _name_allocations(name, value)
        return self.bind(name, value)

    def _entered_since(self, binding: _Binding) -> list[Block]:
        """The run-time loops and branches that enclose this statement but not the binding."""
        blocks = self.builder.blocks
        inner = blocks[blocks.index(binding.block) + 1 :] if binding.block.is_open else []
        return [block for block in inner if block.kind is not Kind.LAUNCH]

    def _warn_if_carried(self, name: str) -> None:
        binding = self._bindings.get(name)
        if binding and any(b.kind is not Kind.BRANCH and b in binding.read_in for b in self._entered_since(binding)):
            warn(
                f"each iteration starts from the value that `{name}` had before the loop",
                f"to carry it round the loop, declare `{name} = T.alloc_var(dtype, init=...)`",
            )

    def annotated(self, value: Any, annotation: Callable[[], Any]) -> Any:
        """The value of `name: annotation = value`."""
        if _is_new(value) or arithmetic.as_operand(value) is None:
            return value
        dtype = annotation()
        return dtype(value) if isinstance(dtype, DType) else value

    def declare(self, name: str, value: Any, annotation: Callable[[], Any]) -> Any:
        """The value of a parameter after the statement `name: annotation`."""
        if self.is_macro or value is None:  # None is an optional tensor that was left out
            return value
        return self.bind(name, self.builder.interface.declare(name, annotation()))

    def container(self, target: Any) -> Any:
        return (
            target if isinstance(target, Buffer | Slice | Scalar | Vector | VectorBuffer) else _Container(self, target)
        )

    def assign_part(self, target: Any, name: str, old: Any, value: Any, put: Callable[[Any], None]) -> None:
        """Assigns to an item or attribute of the Python object `target`, which now holds `old`."""
        if _is_stored_to(old, value):
            old.store(value)
            return
        for owner, binding in self._bindings.items():
            if binding.value is target and isinstance(old, int | float | Scalar) and self._entered_since(binding):
                raise refusal(
                    f"`{owner}` is a Python object, so a run-time loop or branch cannot change its numbers",
                    "fill it with `T.alloc_var` variables, or use a buffer",
                )
        put(hold(self.builder, name, value, only_loads=True))
        _name_allocations(name, value)


class _Container:
    """Stands for a Python object whose item or attribute is assigned to, since that may hold a variable."""

    def __init__(self, namespace: Namespace, target: Any) -> None:
        vars(self).update(_tl_target=target, _tl_assign=partial(namespace.assign_part, target))

    def __getitem__(self, key: Any) -> Any:
        return self._tl_target[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._tl_target
        has_item = isinstance(target, list) or (isinstance(target, dict) and key in target)
        self._tl_assign("item", target[key] if has_item else None, value, partial(setitem, target, key))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tl_target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        target = self._tl_target
        self._tl_assign(name, getattr(target, name, None), value, partial(setattr, target, name))


def hold(builder: Builder, name: str, value: Any, only_loads: bool = False) -> Any:
    """`value` as it is now, whatever is stored later."""
    if type(value) in (tuple, list):
        held = [
            item if isinstance(item, Reference | VectorVariable) else hold(builder, name, item, True) for item in value
        ]
        return value if all(new is old for new, old in zip(held, value, strict=True)) else type(value)(held)
    if isinstance(value, Symbol):
        value.name = name
        return value
    if isinstance(value, Slice):
        starts = tuple(builder.stable(f"{name}_start", start) for start in value.starts)
        part = replace(value, starts=starts, extents=tuple(builder.stable(f"{name}_extent", e) for e in value.extents))
        return part if part.snapshot else replace(part, snapshot=_snapshot_on_demand(builder, name, part))
    if isinstance(value, Vector) and not _is_new(value):
        return Vector((hold(builder, name, lane, only_loads) for lane in value.lanes), value.element)
    if isinstance(value, Element):
        if _is_new(value) or value.snapshot is not None:
            return value
        element = Element(value.buffer, stable_indices(builder, name, value))
        return Element(value.buffer, element.indices, builder.snapshot(name, element.asobject()))
    expr = arithmetic.as_operand(value)
    if expr is None or isinstance(expr, int | float):
        return value
    if only_loads and isinstance(value, Scalar) and not reads_memory(expr):
        return value
    return Scalar(builder.stable(name, expr) if only_loads else builder.snapshot(name, expr))


def _snapshot_on_demand(builder: Builder, name: str, part: Slice) -> Callable[[], Vector]:
    """Most named slices only say where a tile operation works. So the reads go in here once they are asked for."""
    block, span, before = builder.blocks[-1], builder.span, builder.blocks[-1].parts[-1:]

    @cache
    def lanes() -> Vector:
        if not block.is_open:
            raise out_of_scope(name, block)
        elements = part.as_vector()
        values = [builder.check(lane.asobject()) for lane in elements.lanes]
        names = [nodes.var(name, nodes.dtype_of(value)) for value in values]
        position = next((n + 1 for n, stmt in enumerate(block.parts) if before and stmt is before[0]), 0)
        block.parts[position:position] = [tirx.Bind(*pair, span) for pair in zip(names, values, strict=True)]
        block.variables += names
        return Vector(names, elements.element)

    return lanes


def stable_indices(builder: Builder, name: str, element: Element) -> tuple[Any, ...]:
    return tuple(builder.stable(f"{name}_index", index) for index in element.indices)


def _is_new(value: Any) -> bool:
    """Whether `value` is an allocation that has no name yet."""
    return any(buffer.name is None for buffer in _buffers_of(value))


def _buffers_of(value: Any) -> list[Buffer]:
    """Those that hold a buffer or a variable."""
    if isinstance(value, VectorVariable):
        return [buffer for lane in value.lanes for buffer in _buffers_of(lane)]
    buffer = value.buffer if isinstance(value, Reference) else value.data if isinstance(value, VectorBuffer) else value
    return [buffer] if isinstance(buffer, Buffer) else []


def _is_stored_to(old: Any, value: Any) -> bool:
    is_live = isinstance(old, Reference | VectorVariable) and _buffers_of(old)[0].block.is_open
    return is_live and not _is_new(value) and not isinstance(value, Buffer | VectorBuffer)


def _name_allocations(name: str, value: Any) -> None:
    if isinstance(value, tuple | list):
        for position, item in enumerate(value):
            _name_allocations(f"{name}_{position}", item)
    elif _is_new(value):
        for buffer in _buffers_of(value):
            buffer.name = name
