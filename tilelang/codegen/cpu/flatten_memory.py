"""Gives the function the signature that the runtime calls: nothing but flat arrays.

First come the tensors and then the scalars, each as an array of one element, under their own names. Last
come the tiles, which the runtime allocates because they may be too large for the stack.
"""

from collections.abc import Iterable

from tvm import tirx

from ...ir import accesses, nodes
from ...ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Stmt, Var
from ...ir.signature import scalar_vars, tensor_params
from .exprs import INDEX, as_index, stored_dtype

TILE_SHAPES = "tl.cpu.tile_shapes"  # function attribute: the shape of each of the last parameters


def _flat_array(name: str, dtype: str) -> Buffer:
    return nodes.buffer(name, (nodes.var(f"{name}.size", INDEX),), dtype, data_alignment=1)


@nodes.function_pass
def flatten_memory(func: PrimFunc, _mod: Module) -> PrimFunc:
    allocated = accesses.allocated(func.body)
    tiles = [buffer for buffer in allocated if not accesses.is_variable(buffer)]
    variables = [buffer for buffer in allocated if accesses.is_variable(buffer)]
    params = [*tensor_params(func), *scalar_vars(func), *tiles]
    flat = {param: _flat_array(param.name, _stored_dtype(param)) for param in params}
    flat |= {v: nodes.buffer(v.name, (1,), _stored_dtype(v), nodes.VARIABLE) for v in variables}

    def flat_load(load: Load) -> Expr:
        return nodes.cast(flat[load.source][_offset(load.source, load.indices)], nodes.dtype_of(load))

    def flat_store(store: Stmt) -> Stmt:
        value = nodes.cast(store.value, _stored_dtype(store.buffer))
        return nodes.store(flat[store.buffer], [_offset(store.buffer, store.indices)], value, store.span)

    body = nodes.rewrite(func.body, tirx.AllocBuffer, lambda _: nodes.seq([]))
    body = nodes.rewrite(nodes.rewrite(body, Load, flat_load), tirx.BufferStore, flat_store)
    scalars = [tirx.Bind(var, nodes.cast(flat[var][0], nodes.dtype_of(var))) for var in scalar_vars(func)]
    body = nodes.seq([*scalars, *(tirx.AllocBuffer(flat[variable]) for variable in variables), body])
    flattened = tirx.PrimFunc([flat[param] for param in params], body, attrs=func.attrs, span=func.span)
    return flattened.with_attr(TILE_SHAPES, [tile.shape for tile in tiles])


def _stored_dtype(value: Var) -> str:
    """A float scalar arrives as the Python float that it is."""
    dtype = nodes.dtype_of(value)
    return "float64" if nodes.is_float(dtype) and not nodes.is_buffer(value) else stored_dtype(dtype)


def _offset(buffer: Buffer, indices: Iterable[Expr]) -> Expr:
    offset = None
    for index, extent in zip(indices, buffer.shape, strict=True):
        position = as_index(index)
        offset = position if offset is None else tirx.Add(tirx.Mul(offset, as_index(extent)), position)
    return as_index(0) if offset is None else offset
