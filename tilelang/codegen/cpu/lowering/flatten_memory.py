"""Makes every buffer a flat array with an address, and gives the function the signature that the runtime calls.

Its parameters are the tensors' addresses, the scalars, the address and size of a scratch area, the number of
threads, and the address of the interrupt flag. Small buffers go on the stack. The others go in the scratch area, with a
copy for each thread if they are a block's. Where that area is too small, the function does nothing, and returns minus
the size that it needs.
"""

import math
from collections.abc import Container, Iterable, Sequence
from functools import reduce

from tvm import ir, tirx

from ....ir import accesses, nodes
from ....ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Stmt, Var
from ....ir.numbers import numpy_dtype
from ....ir.signature import scalar_vars, tensor_params
from ....targets.description import index_dtype
from ..calls import ADDRESS, INTERRUPTED, PREFETCH, WORKER_COUNT, is_outlined
from ..exprs import INDEX, as_index, cast, element_dtype, reinterpret, stored_dtype
from ..machine import CACHE_LINE
from .casts import machine_dtype

SIGNATURE = "tl.cpu.signature"  # function attribute: the names of the "tensors", those "written", and the "scalars"

_MOST_ON_STACK = 2048  # bytes of one buffer
_PADDED_ROWS = 256  # rows of a multiple of this many bytes would compete for a few sets of the cache
_UNBOUNDED = 1 << 48


@nodes.function_pass
def flatten_memory(func: PrimFunc, mod: Module) -> PrimFunc:
    tensors, scalars = tensor_params(func), scalar_vars(func)
    calls = nodes.find(func.body, nodes.Call)
    dense = {*tensors, *(call.args[0] for call in calls if nodes.op_name(call) == ADDRESS)}
    buffers = dict.fromkeys([*tensors, *accesses.allocated(func.body)])
    arrays = {buffer: _Array(buffer, buffer in dense, index_dtype(mod)) for buffer in buffers}
    scratch, flag = _Scratch(arrays), nodes.var("flag.address", INDEX)

    def flat_load(load: Load) -> Expr:
        found, dtype = arrays[load.source].at(load.indices), element_dtype(load)
        return cast(found, dtype) if dtype == "bool" else reinterpret(found, dtype)

    def flat_store(store: Stmt) -> Stmt:
        target = arrays[store.buffer].at(store.indices)
        convert = cast if nodes.dtype_of(store.buffer) == "bool" else reinterpret
        return nodes.store(target.source, target.indices, convert(store.value, element_dtype(target)), store.span)

    def flat_call(call: Expr) -> Expr:
        if nodes.op_name(call) == ADDRESS:
            return nodes.call(ADDRESS, [arrays[call.args[0]].flat], INDEX)
        if nodes.op_name(call) == PREFETCH:
            return nodes.call(PREFETCH, [arrays[call.args[0]].at(call.args[1:])])
        if nodes.op_name(call) == INTERRUPTED:
            return nodes.call(INTERRUPTED, [flag], "int32")
        return scratch.workers if nodes.op_name(call) == WORKER_COUNT else call

    def own_copies(loop: Stmt) -> Stmt:
        if accesses.is_parallel(loop):
            return nodes.with_bodies(loop, [scratch.placing(loop.body, loop.loop_var)])
        return nodes.with_bodies(loop, [_with_own_stack(loop.body, arrays)]) if is_outlined(loop) else loop

    body = nodes.rewrite(nodes.rewrite(func.body, Load, flat_load), tirx.BufferStore, flat_store)
    body = scratch.placing(nodes.rewrite(nodes.rewrite(body, nodes.Call, flat_call), tirx.For, own_copies), None)

    addresses = [nodes.var(f"{tensor.name}.address", INDEX) for tensor in tensors]
    given = [nodes.var(var.name, "float64" if nodes.is_float(nodes.dtype_of(var)) else INDEX) for var in scalars]
    sizes = {size for tensor in tensors for size in tensor.shape if isinstance(size, ir.Var)}
    start = [
        *(_scalar(var, value, var in sizes) for var, value in zip(scalars, given, strict=True)),
        *(arrays[tensor].declared_at(address) for tensor, address in zip(tensors, addresses, strict=True)),
        *scratch.layout(),
    ]
    params = [*addresses, *given, scratch.address, scratch.size, scratch.workers, flag]
    written = set(accesses.written(func.body))
    parts = {"tensors": tensors, "written": [tensor for tensor in tensors if tensor in written], "scalars": scalars}
    signature = {part: [var.name for var in names] for part, names in parts.items()}
    flattened = tirx.PrimFunc(params, nodes.seq([*start, body]), attrs=func.attrs, span=func.span)
    return flattened.with_attr(SIGNATURE, signature)


def _scalar(var: Var, given: Var, is_size: bool) -> Stmt:
    value = nodes.cast(given, nodes.dtype_of(var))
    # No size is negative. Said here, that is known to later passes and to LLVM.
    return tirx.Bind(var, tirx.Max(value, nodes.const(0, nodes.dtype_of(var))) if is_size else value)


class _Array:
    def __init__(self, buffer: Buffer, is_dense: bool, tensor_index: str) -> None:
        dtype, is_tensor = stored_dtype(machine_dtype(nodes.dtype_of(buffer))), nodes.scope_of(buffer) == nodes.GLOBAL
        self.item_bytes, self.index = numpy_dtype(dtype).itemsize, tensor_index if is_tensor else INDEX
        self.shape: list[Expr | int] = list(buffer.shape)
        self.count: int | None = None
        if not is_tensor:
            *rows, width = nodes.static_shape(buffer) or (1,)
            is_large = math.prod(rows) * width * self.item_bytes > _MOST_ON_STACK
            if is_large and not is_dense and math.prod(rows) > 1 and width * self.item_bytes % _PADDED_ROWS == 0:
                self.shape[-1] = width = width + CACHE_LINE // self.item_bytes
            self.count = max(math.prod(rows) * width, 1)
        self.is_on_stack = self.count is not None and self.count * self.item_bytes <= _MOST_ON_STACK
        scope, alignment = (nodes.LOCAL, self.item_bytes) if self.is_on_stack else (nodes.GLOBAL, 1)
        self.flat = nodes.buffer(
            buffer.name, [as_index(self.count or _UNBOUNDED)], dtype, scope, data_alignment=alignment
        )

    @property
    def bytes(self) -> Expr:
        """In whole cache lines."""
        count = as_index(self.count) if self.count else reduce(tirx.Mul, map(as_index, self.shape), as_index(1))
        return (count * self.item_bytes + (CACHE_LINE - 1)) // CACHE_LINE * CACHE_LINE

    def at(self, indices: Sequence[Expr]) -> Expr:
        if len(indices) and isinstance(run := indices[-1], tirx.Ramp):
            return self.flat[tirx.Ramp(self._offset([*indices[:-1], run.base]), nodes.const(1, self.index), run.lanes)]
        return self.flat[self._offset(indices)]

    def _offset(self, indices: Iterable[Expr]) -> Expr:
        offset = None
        for index, extent in zip(indices, self.shape, strict=True):
            position, size = (nodes.cast(as_index(value), self.index) for value in (index, extent))
            if offset is not None:
                offset = tirx.Add(tirx.Mul(offset, size), position)
            elif nodes.as_int(index) != 0:
                offset = position
        return nodes.const(0, self.index) if offset is None else offset

    def declared_at(self, address: Var) -> Stmt:
        return tirx.DeclBuffer(self.flat, data=tirx.reinterpret(tirx.buffer_data_pointer_type(self.flat), address))


def _with_own_stack(body: Stmt, arrays: dict[Buffer, _Array]) -> Stmt:
    """`body` with the small buffers that it allocates declared at its start."""
    own = [
        buffer for buffer in dict.fromkeys(accesses.allocated(body)) if buffer in arrays and arrays[buffer].is_on_stack
    ]
    return nodes.seq([*(tirx.AllocBuffer(arrays[buffer].flat) for buffer in own), _without_allocations(body, set(own))])


def _without_allocations(body: Stmt, buffers: Container[Buffer]) -> Stmt:
    return nodes.rewrite(body, tirx.AllocBuffer, lambda stmt: nodes.seq([] if stmt.buffer in buffers else [stmt]))


class _Scratch:
    """No two buffers share memory, as LLVM is told that they do not."""

    def __init__(self, arrays: dict[Buffer, _Array]) -> None:
        self.arrays = arrays
        self.address, self.size, self.workers = (
            nodes.var(name, INDEX) for name in ("scratch", "scratch.size", "workers")
        )
        self._regions: list[tuple[Var, Expr]] = []  # the start and the size of each

    def placing(self, body: Stmt, worker: Var | None) -> Stmt:
        """`body` with the buffers that it allocates declared at its start."""
        body = _with_own_stack(body, self.arrays)
        arrays = [self.arrays[buffer] for buffer in dict.fromkeys(accesses.allocated(body)) if buffer in self.arrays]
        start, share, declarations = nodes.var("region", INDEX), as_index(0), []
        total = sum((array.bytes for array in arrays), share)
        for array in arrays:
            address, own = (
                nodes.var(f"{array.flat.name}.address", INDEX),
                start if worker is None else start + worker * total,
            )
            declarations += [tirx.Bind(address, self.address + own + share), array.declared_at(address)]
            share += array.bytes
        self._regions.append((start, total if worker is None else total * self.workers))
        return nodes.seq([*declarations, _without_allocations(body, self.arrays)])

    def layout(self) -> list[Stmt]:
        starts, end = [], as_index(0)
        for start, size in self._regions:
            starts.append(tirx.Bind(start, end))
            end = start + size
        return [*starts, tirx.IfThenElse(end > self.size, tirx.Return(as_index(0) - end), None)]
