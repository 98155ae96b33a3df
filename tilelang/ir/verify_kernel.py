"""The verifier of kernel IR. Every pipeline may assume what it checks."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import NoReturn

from tvm import ir, tirx

from .. import limits
from ..errors import CompileError
from . import accesses, nodes, scalar_ops, threads
from .evaluate import BINARY_OPS, choice, operands
from .interpreter import overrun_message
from .launch import NUM_STAGES, Launch, safe_value
from .nodes import Buffer, Expr, Load, Module, PrimFunc, Region, Span, Stmt, Var
from .numbers import is_number_format, numpy_dtype
from .ops import OPS, AtomicUpdate, Op, Print, ReducerUpdate, Use
from .signature import scalar_vars, tensor_params
from .threefry import THREEFRY

_ON_CHIP = (nodes.SHARED, nodes.FRAGMENT, nodes.REDUCER, *nodes.PER_THREAD)
_BITWISE = (tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor, tirx.BitwiseNot, tirx.LShift, tirx.RShift)


@nodes.function_pass
def verify_kernel_ir(func: PrimFunc, _mod: Module) -> PrimFunc:
    if "global_symbol" not in (func.attrs or {}):
        raise CompileError("the function has no name", func.span, "define it with @T.prim_func")
    inputs = [*tensor_params(func), *scalar_vars(func)]
    place = _Place(func.span, frozenset(inputs))
    for name, count in Counter(var.name for var in inputs).items():
        if count > 1:
            place.refuse(f"{count} different parameters or dynamic sizes are named {name!r}")
    for var in inputs:
        _check_dtype(nodes.dtype_of(var), place)
    for tensor in tensor_params(func):
        if nodes.scope_of(tensor) != nodes.GLOBAL:
            place.refuse(f"the parameter {tensor.name} must be global, not {nodes.scope_of(tensor)}")
        safe, role = safe_value(func, tensor), f"the safe value of {tensor.name}"
        _check_typed(safe, nodes.dtype_of(tensor), role, replace(place, defined=frozenset()))
    _check_body(func.body, place)
    _private_after(func.body, frozenset())
    return func


@dataclass(frozen=True)
class _Place:
    """Where a statement stands."""

    span: Span | None
    defined: frozenset[Var]
    in_launch: bool = False
    in_parallel: bool = False
    loop: Stmt | None = None  # the innermost one within the launch

    def refuse(self, message: str, hint: str | None = None) -> NoReturn:
        raise CompileError(message, self.span, hint)

    def defining(self, *variables: Var) -> "_Place":
        for var in variables:
            if var in self.defined:
                self.refuse(f"{var.name} is defined twice")
        return replace(self, defined=self.defined.union(variables))


# Statements


def _check_body(body: Stmt, place: _Place) -> None:
    for stmt in nodes.statements(body):
        here = replace(place, span=stmt.span or place.span)
        _check_statement(stmt, here)
        if isinstance(stmt, tirx.Bind | tirx.AllocBuffer):
            defined = here.defining(stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer).defined
            place = replace(place, defined=defined)


def _check_statement(stmt: Stmt, place: _Place) -> None:
    match stmt:
        case tirx.For() if launch := Launch.match(stmt):
            if place.in_launch or place.in_parallel:
                place.refuse("T.Kernel cannot stand inside another T.Kernel or a T.Parallel loop")
            for extent in launch.grid:
                _check_integer(extent, "a grid extent", place)
            _check_body(launch.body, replace(place.defining(*launch.block_vars), in_launch=True, loop=None))
            threads.check_block_statements(launch.body, threads.varying_values(launch.body))
        case tirx.For():
            _check_loop(stmt, place)
        case tirx.While() | tirx.IfThenElse() | tirx.AssertStmt():
            _check_typed(stmt.condition, "bool", "a condition", place)
            for body in nodes.bodies(stmt):
                _check_body(body, replace(place, loop=stmt) if isinstance(stmt, tirx.While) else place)
        case tirx.Break() | tirx.Continue():
            if place.loop is None:
                place.refuse(f"{type(stmt).__name__.lower()} is outside any loop")
            if isinstance(stmt, tirx.Break) and accesses.is_parallel(place.loop):
                place.refuse("break cannot leave T.Parallel, whose iterations have no order", "use T.serial")
        case tirx.Bind() if nodes.op_name(stmt.value) in (threads.THREAD_INDEX, *threads.COLLECTIVES):
            if place.in_parallel or not place.in_launch:
                place.refuse(f"{nodes.op_name(stmt.value)} must stand inside a launch, and outside T.Parallel")
            for operand in stmt.value.args:
                _check_expr(operand, place)
        case tirx.Bind() | tirx.Evaluate() if atomic := AtomicUpdate.match(stmt):
            if not isinstance(atomic.target, ir.TensorLoad) or not place.in_launch:
                place.refuse("an atomic update needs an element to update, and must stand inside a launch")
            _check_typed(atomic.target, nodes.dtype_of(atomic.value), "the target of an atomic update", place)
            _check_expr(atomic.value, place)
        case tirx.Bind():
            _check_typed(stmt.value, nodes.dtype_of(stmt.var), f"the value of {stmt.var.name}", place)
        case tirx.AllocBuffer():
            _check_allocation(stmt.buffer, place)
        case tirx.BufferStore():
            _check_indices(stmt.buffer, list(stmt.indices), place)
            _check_typed(stmt.value, nodes.dtype_of(stmt.buffer), f"a store to {stmt.buffer.name}", place)
        case tirx.Evaluate() if op := OPS.get(nodes.op_name(stmt) or ""):
            _check_tile_op(op, stmt, place)
        case tirx.Evaluate() if update := ReducerUpdate.match(stmt):
            _check_typed(update.target, nodes.dtype_of(update.value), "the target of an update", place)
            _check_expr(update.value, place)
        case tirx.Evaluate() if printed := Print.match(stmt):
            for scalar in printed.scalars:
                _check_expr(scalar, place)
            if printed.region is not None:
                _check_region(printed.region, place)
            if printed.form != "text" and place.in_parallel:
                place.refuse("only strings and scalars can be printed inside T.Parallel")
        case tirx.Evaluate() if nodes.op_name(stmt) == threads.SYNC and not place.in_parallel:
            pass
        case _:
            place.refuse(f"{nodes.op_name(stmt) or type(stmt).__name__} is not a statement of the language")


def _check_loop(loop: Stmt, place: _Place) -> None:
    if nodes.as_int(loop.min) != 0 or loop.step is not None or loop.kind == tirx.ForKind.THREAD_BINDING:
        place.refuse("a loop must count from 0 in steps of 1, and be bound to no thread")
    _check_integer(loop.extent, "a loop's extent", place)
    parallel = accesses.is_parallel(loop)
    directly_nested = accesses.is_parallel(place.loop) and loop.same_as(getattr(place.loop, "body", None))
    if place.in_parallel and parallel and not directly_nested:
        place.refuse("T.Parallel cannot stand inside another", "give one T.Parallel all the extents")
    if place.in_parallel and NUM_STAGES in loop.annotations:
        place.refuse("T.Pipelined cannot stand inside T.Parallel", "use T.serial")
    inside = replace(place.defining(loop.loop_var), in_parallel=place.in_parallel or parallel, loop=loop)
    _check_body(loop.body, inside)


def _check_allocation(buffer: Buffer, place: _Place) -> None:
    _check_dtype(nodes.dtype_of(buffer), place)
    shape = [nodes.as_int(extent) for extent in buffer.shape]
    if nodes.scope_of(buffer) not in _ON_CHIP:
        place.refuse(f"cannot allocate {buffer.name} in the scope {nodes.scope_of(buffer)!r}")
    if any(extent is None or extent < 0 for extent in shape):
        place.refuse(f"the on-chip buffer {buffer.name} needs a constant shape, not {list(buffer.shape)}")
    width = numpy_dtype(nodes.dtype_of(buffer)).itemsize
    limits.BUFFER_BYTES.check(math.prod(nodes.static_shape(buffer)) * width, place.span)
    if accesses.is_variable(buffer) and shape != [1]:
        place.refuse(f"the variable {buffer.name} must have shape (1,), not {tuple(shape)}")


def _check_tile_op(op: Op, stmt: Stmt, place: _Place) -> None:
    if place.in_parallel:
        place.refuse(f"{op.name} works on whole tiles, so it cannot stand inside T.Parallel", "use T.serial")
    call = stmt.value
    if len(call.args) != len(op.operands) or set(nodes.plain(call.attrs) or ()) != set(op.attributes):
        place.refuse(f"{op.name} takes {', '.join([*op.operands, *op.attributes])}")
    for (name, use), operand in zip(op.operands.items(), call.args, strict=True):
        if use is Use.SCALAR:
            _check_expr(operand, place)
        elif isinstance(operand, ir.TensorRegion):
            _check_region(operand, place)
        else:
            place.refuse(f"the operand {name} of {op.name} must be a region of a buffer")
    try:
        op.check(**op.match(stmt) or {})
    except ValueError as error:
        place.refuse(str(error))


def _check_region(part: Region, place: _Place) -> None:
    buffer, simplify = part.source, nodes.Analyzer().simplify
    _check_indices(buffer, nodes.starts_of(part), place)
    for axis, (bounds, size) in enumerate(zip(part.region, buffer.shape, strict=True)):
        _check_integer(bounds.extent, "a slice's length", place)
        start, extent = nodes.as_int(simplify(bounds.min)), nodes.as_int(simplify(bounds.extent))
        if nodes.scope_of(buffer) == nodes.GLOBAL or not extent:
            continue
        if not 0 <= (start or 0) <= int(size) - extent:
            bounds = f"of length {extent}" if start is None else f"{start}:{start + extent}"
            place.refuse(overrun_message(f"the slice {bounds} along axis {axis}", buffer))


def _private_after(body: Stmt, private: frozenset[Buffer]) -> frozenset[Buffer]:
    """The variables and local buffers whose last value was private to a parallel iteration, and so cannot be read."""
    for stmt in nodes.statements(body):
        for read in nodes.find(nodes.header(stmt), (Load, Region)):
            if read.source in private:
                raise CompileError(
                    f"{read.source.name} has no single value here: "
                    "each iteration of a T.Parallel loop assigned its own copy",
                    stmt.span,
                    "to combine values across iterations, store them in a fragment and reduce it",
                )
        arms = nodes.bodies(stmt)
        if isinstance(stmt, tirx.BufferStore):
            private -= {stmt.buffer}
        elif isinstance(stmt, tirx.IfThenElse):
            private = _private_after(arms[0], private) | _private_after(arms[1], private)
        elif accesses.is_parallel(stmt):
            _private_after(stmt.body, private)
            own = {buffer for buffer in accesses.written(stmt) if nodes.scope_of(buffer) in nodes.PER_THREAD}
            private |= own - set(accesses.allocated(stmt))
        elif arms:
            after = _private_after(stmt.body, private)
            if not after <= private and not Launch.match(stmt):
                after = _private_after(stmt.body, private | after)
            private |= after
    return private


# Expressions


def _check_dtype(dtype: str, place: _Place) -> None:
    if not is_number_format(dtype):
        place.refuse(f"the dtype {dtype or 'void'} is not supported")


def _check_typed(expr: Expr, dtype: str, role: str, place: _Place) -> None:
    _check_expr(expr, place)
    if nodes.dtype_of(expr) != dtype:
        place.refuse(f"{role} must have dtype {dtype}, not {nodes.dtype_of(expr)}")


def _check_integer(expr: Expr, role: str, place: _Place) -> None:
    _check_expr(expr, place)
    if "int" not in nodes.dtype_of(expr):
        place.refuse(f"{role} must be an integer, not {nodes.dtype_of(expr)}")


def _check_indices(buffer: Buffer, indices: list[Expr], place: _Place) -> None:
    if buffer not in place.defined:
        place.refuse(f"the buffer {buffer.name} is not defined here")
    if len(indices) != len(buffer.shape):
        place.refuse(f"{buffer.name} has {len(buffer.shape)} axes, but is given {len(indices)} indices")
    if accesses.is_variable(buffer) and nodes.as_int(indices[0]) != 0:
        place.refuse(f"the variable {buffer.name} has only the element 0")
    for index in indices:
        _check_integer(index, f"an index of {buffer.name}", place)


def _check_expr(expr: Expr, place: _Place) -> None:
    if isinstance(expr, ir.TensorRegion) or nodes.is_buffer(expr):
        place.refuse("a buffer stands where one value is needed")
    dtype = nodes.dtype_of(expr)
    _check_dtype(dtype, place)
    if isinstance(expr, _BITWISE) and nodes.is_float(dtype):
        place.refuse(f"bitwise operations need integers, not {dtype}")
    if isinstance(expr, ir.Var):
        if expr not in place.defined:
            hint = "a dynamic size must appear in the shape of a tensor parameter"
            place.refuse(f"{expr.name} has no value here", hint)
    elif isinstance(expr, ir.TensorLoad):
        _check_indices(expr.source, list(expr.indices), place)
    elif type(expr) in BINARY_OPS:
        _check_expr(expr.a, place)
        _check_typed(expr.b, nodes.dtype_of(expr.a), "the second operand", place)
    elif isinstance(expr, tirx.Cast | tirx.Not | tirx.BitwiseNot):
        _check_expr(operands(expr)[0], place)
    elif parts := choice(expr):
        for part, wanted in zip(parts, ("bool", dtype, dtype), strict=True):
            _check_typed(part, wanted, "this part of a conditional expression", place)
    elif nodes.op_name(expr) == scalar_ops.REINTERPRET:
        _check_expr(expr.args[0], place)
        source = nodes.dtype_of(expr.args[0])
        if "bool" in (source, dtype) or numpy_dtype(source).itemsize != numpy_dtype(dtype).itemsize:
            place.refuse(f"cannot reinterpret {source} as {dtype}: their widths differ")
    elif nodes.op_name(expr) == THREEFRY and len(expr.args) == 4:
        for word in expr.args:
            _check_typed(word, "uint32", "an operand of threefry", place)
    elif op := scalar_ops.scalar_op(expr):
        if len(expr.args) != op.arity or not nodes.is_float(nodes.dtype_of(expr.args[0])):
            noun = "operands" if op.arity > 1 else "operand"
            place.refuse(f"{op.name} takes {op.arity} float {noun}")
        for operand in expr.args:
            _check_typed(operand, nodes.dtype_of(expr.args[0]), f"an operand of {op.name}", place)
    elif not isinstance(expr, tirx.IntImm | tirx.FloatImm):
        place.refuse(f"{nodes.op_name(expr) or type(expr).__name__} is not an expression of the language")
