"""The reference interpreter. What it computes is what a kernel means, on every target.

Statements run on lanes: the iterations of a parallel loop go side by side as one axis of NumPy arrays,
wherever that gives what running them one after the other would. A mask says which lanes are active.
Outside parallel loops the lanes are the block's threads, which so run each statement together.
"""

import itertools
import math
import sys
from collections.abc import Iterable, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
from tvm import tirx

from .. import limits
from . import accesses, nodes, threads
from .evaluate import Evaluator, Lanes
from .launch import Launch, launches, safe_value
from .nodes import Buffer, Expr, Load, PrimFunc, Region, Stmt, Var
from .numbers import convert, integer_range, numpy_dtype
from .ops import OPS, REDUCTIONS, AtomicUpdate, Op, Print, ReducerUpdate, Use
from .ops.reduce import accumulator_dtype
from .signature import scalar_vars, tensor_params

_MAX_LANES = 1 << 20  # bounds the memory that one expression takes


def interpret(func: PrimFunc, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, Any]) -> None:
    """Runs `func`, updating `tensors` in place. `scalars` has the scalar parameters and dynamic sizes."""
    with np.errstate(all="ignore"):
        interpreter = _Interpreter(func, tensors, scalars)
        of_blocks = {buffer for launch in launches(func) for buffer in accesses.allocated(launch.body)}
        interpreter.allocate(buffer for buffer in accesses.allocated(func.body) if buffer not in of_blocks)
        interpreter.run(func.body, np.True_)


class _Interpreter(Evaluator):
    def __init__(self, func: PrimFunc, tensors: Mapping[str, np.ndarray], scalars: Mapping[str, Any]) -> None:
        super().__init__({var: scalars[var.name] for var in scalar_vars(func)})
        self.func = func
        self.memory = {param: tensors[param.name] for param in tensor_params(func)}
        self.lanes: tuple[int, ...] = ()  # innermost loop first, so that outer values broadcast as they are
        self.broken: list[Lanes] = []  # for each serial loop now running, the lanes that have left it
        self.threads = np.arange(1, dtype=np.int32)
        self.thread_counts: tuple[int, ...] = (1,)
        self.varying: set[Var] = set()  # of the launch now running
        self.bounds = cache(lambda part: (nodes.starts_of(part), nodes.extents_of(part)))
        self.atomic_update = cache(AtomicUpdate.match)
        self.private_variables = cache(accesses.private_variables)
        self.has_independent_iterations = cache(accesses.has_independent_iterations)

    # Statements

    def run(self, stmt: Stmt | None, active: Lanes) -> Lanes:
        """Runs `stmt` in the active lanes, and returns those that go on to the next statement."""
        if stmt is None or not active.any():
            return active
        self.span = stmt.span
        match stmt:
            case tirx.SeqStmt():
                for part in stmt.seq:
                    active = self.run(part, active)
            case tirx.IfThenElse():
                taken = self.value(stmt.condition, active)
                return self.run(stmt.then_case, active & taken) | self.run(stmt.else_case, active & ~taken)
            case tirx.Break():
                self.broken[-1] = self.broken[-1] | active
                return np.False_
            case tirx.Continue():
                return np.False_
            case tirx.For() if launch := Launch.match(stmt):
                self._launch(launch)
            case tirx.For() if accesses.is_parallel(stmt):
                self._parallel_loop(stmt, active if self.lanes else np.True_)
            case tirx.For() | tirx.While():
                self._serial_loop(stmt, active)
            case tirx.AttrStmt():
                self.run(stmt.body, active)
            case tirx.Bind() | tirx.Evaluate() if atomic := self.atomic_update(stmt):
                self._atomic(atomic, active)
            case tirx.Bind() if stmt.var in self.varying:
                self.values[stmt.var] = self._for_each_thread(stmt.value, active)
            case tirx.Bind():
                self.values[stmt.var] = self.value(stmt.value, active)
            case tirx.BufferStore():
                self._store(stmt, active)
            case tirx.AssertStmt():
                if np.any(active & ~self.value(stmt.condition, active)):
                    self.fail(assertion_message(stmt))
            case tirx.Evaluate() if op := OPS.get(nodes.op_name(stmt) or ""):
                self._tile_op(op, op.match(stmt) or {})
            case tirx.Evaluate() if update := ReducerUpdate.match(stmt):
                self._update(update, active if self.lanes else np.True_)
            case tirx.Evaluate() if printed := Print.match(stmt):
                self._print(printed, active)
            case tirx.Evaluate() if nodes.op_name(stmt) == threads.SYNC:
                pass
            case tirx.Evaluate():
                self.value(stmt.value, active)
            case tirx.AllocBuffer():
                pass  # done when the block began
            case _:
                self.fail(f"the interpreter has no meaning for {type(stmt).__name__}")
        return active

    def _launch(self, launch: Launch) -> None:
        buffers = accesses.allocated(launch.body)
        self.threads = np.arange(math.prod(launch.threads), dtype=np.int32)
        self.thread_counts, self.varying = launch.threads, threads.varying_values(launch.body)
        grid = [max(extent, 0) for extent in self._integers(launch.grid)]
        limits.SIMULATED_BLOCKS.check(math.prod(grid), launch.span)
        limits.SIMULATED_BYTES.check(sum(map(self._bytes_of, buffers)), launch.span)
        for block in itertools.product(*map(range, grid)):
            for var, position in zip(launch.block_vars, block, strict=True):
                self.values[var] = convert(position, nodes.dtype_of(var))
            self.allocate(buffers)
            self.run(launch.body, np.True_)

    def _for_each_thread(self, expr: Expr, active: Lanes) -> Lanes:
        name = nodes.op_name(expr)
        if name == threads.THREAD_INDEX:
            return self.threads
        if name not in threads.COLLECTIVES:
            return self.value(expr, active)
        operands = [self.value(operand, active) for operand in expr.args]
        active = np.broadcast_to(active, self.threads.shape)
        if name == threads.SHUFFLE:
            return threads.shuffle(operands[0], operands[1], active)
        if name == threads.ALL_REDUCE:
            return threads.all_reduce(expr, operands[0], active, self.thread_counts)
        return threads.warp_reduce(operands[0], active, str(expr.attrs["kind"]))

    def _serial_loop(self, loop: Stmt, active: Lanes) -> None:
        extent = self.value(loop.extent, active) if isinstance(loop, tirx.For) else None
        self.broken.append(np.False_)
        for iteration in itertools.count():
            if extent is None:
                self.span = loop.span
                active = active & self.value(loop.condition, active)
            else:
                self.values[loop.loop_var] = position = convert(iteration, nodes.dtype_of(loop.loop_var))
                active = active & (position < extent)
            if not active.any():
                break
            self.run(loop.body, active)
            active = active & ~self.broken[-1]
        self.broken.pop()

    def _parallel_loop(self, loop: Stmt, active: Lanes) -> None:
        extent = self.value(loop.extent, active)
        count = int(np.where(active, extent, 0).max())
        outer_lanes = self.lanes
        outer_variables = {variable: self.memory[variable] for variable in self.private_variables(loop)}
        width = _MAX_LANES // math.prod(outer_lanes) if self.has_independent_iterations(loop) else 1
        for first in range(0, count, width):
            positions = np.arange(first, min(first + width, count), dtype=nodes.dtype_of(loop.loop_var))
            self.lanes = (len(positions), *outer_lanes)
            self.values[loop.loop_var] = positions = positions.reshape(-1, *[1] * len(outer_lanes))
            within = positions < extent
            self.run(loop.body, active if within.all() else active & within)
            self.memory.update(outer_variables)
        self.lanes = outer_lanes

    def _tile_op(self, op: Op, arguments: dict[str, Any]) -> None:
        target = None
        for name, use in op.operands.items():
            operand = arguments[name]
            if use is Use.SCALAR:
                arguments[name] = self.value(operand, np.True_)
                continue
            shape, in_buffer, in_tile = self._window(operand)
            tile = present = self.memory[operand.source][in_buffer]
            if present.shape != shape:
                tile = np.full(shape, self._safe_value(operand.source), present.dtype)
                tile[in_tile] = present
            arguments[name] = tile
            if use is not Use.READ:
                target = present, in_tile
        result = op.meaning(**arguments)
        if target is not None:
            target[0][...] = result[target[1]]

    def _print(self, printed: Print, active: Lanes) -> None:
        scalars = [self.value(scalar, active) for scalar in printed.scalars]
        if printed.form != "text":
            contents = printed.region and self.memory[printed.region.source][self._window(printed.region)[1]]
            sys.stdout.write(printed.text(scalars, contents))
            return
        for values in self._in_order(active, scalars, self.lanes):
            sys.stdout.write(printed.text(values))

    @staticmethod
    def _in_order(active: Lanes, values: list[Lanes], lanes: tuple[int, ...]) -> list[tuple[Any, ...]]:
        """The values that each active lane has, in the order in which serial loops would come to them."""
        counts, _, *values = (part.T for part in np.broadcast_arrays(active, np.zeros(lanes, bool), *values))
        return [tuple(value[tuple(lane)] for value in values) for lane in np.argwhere(counts)]

    # Memory

    def allocate(self, buffers: Iterable[Buffer]) -> None:
        """Variables start at zero. Other memory starts as junk, so that a kernel which relies on it shows."""
        for buffer in buffers:
            dtype = nodes.dtype_of(buffer)
            junk = math.nan if nodes.is_float(dtype) else integer_range(dtype)[1]
            held_as = accumulator_dtype(dtype) if nodes.scope_of(buffer) == nodes.REDUCER else dtype
            first = convert(0 if accesses.is_variable(buffer) else junk, held_as)
            copies = self.threads.shape if self._is_thread_local(buffer) else ()
            self.memory[buffer] = np.full([*self._integers(buffer.shape), *copies], first, numpy_dtype(held_as))

    def _bytes_of(self, buffer: Buffer) -> int:
        copies = len(self.threads) if self._is_thread_local(buffer) else 1
        return copies * math.prod(self._integers(buffer.shape)) * numpy_dtype(nodes.dtype_of(buffer)).itemsize

    def _is_thread_local(self, buffer: Buffer) -> bool:
        """Such a buffer's memory has a last axis that counts threads."""
        return buffer in self.varying and not accesses.is_variable(buffer)

    def load(self, load: Load, active: Lanes) -> Lanes:
        array = self.memory[load.source]
        if accesses.is_variable(load.source):
            return array[0]
        indices, inside = self._element(load.source, load.indices, active)
        if inside.all():
            return array[indices]
        found = array[tuple(np.where(inside, index, 0) for index in indices)] if inside.any() else None
        safe = self._safe_value(load.source)
        return safe if found is None else np.where(inside, found, safe)

    def _store(self, store: Stmt, active: Lanes) -> None:
        array = self.memory[store.buffer]
        if accesses.is_variable(store.buffer):
            value, has_lanes = self.value(store.value, active), self.lanes or store.buffer in self.varying
            self.memory[store.buffer] = np.where(active if has_lanes else True, value, array[0])[np.newaxis]
            return
        indices, inside = self._element(store.buffer, store.indices, active)
        kept = active & inside  # the value of a store that is dropped cannot fail
        stored, value, *positions = np.broadcast_arrays(kept, self.value(store.value, kept), *indices)
        if positions:
            array[tuple(position[stored] for position in positions)] = value[stored]
        elif stored.any():
            array[()] = value[stored][-1]

    def _update(self, update: ReducerUpdate, active: Lanes) -> None:
        totals, value = self.memory[update.target.source], self.value(update.value, active)
        indices, _ = self._element(update.target.source, update.target.indices, active)
        counts, value, *positions = (np.broadcast_to(part, self.lanes) for part in (active, value, *indices))
        at = tuple(position[counts] for position in positions)
        REDUCTIONS[update.kind].combine.at(totals, at, value[counts].astype(totals.dtype))

    def _atomic(self, update: AtomicUpdate, active: Lanes) -> None:
        array, combine = self.memory[update.target.source], REDUCTIONS[update.kind].combine
        indices, inside = self._element(update.target.source, update.target.indices, active)
        parts = active & inside, self.value(update.value, active & inside), *indices
        counts, value, *positions = (np.broadcast_to(part, self.lanes or self.threads.shape).T for part in parts)
        at, terms = tuple(position[counts] for position in positions), value[counts]
        if not at:
            array, at = array[np.newaxis], (np.zeros(len(terms), int),)
        if update.previous is None:
            combine.at(array, at, terms)
            return
        found, previous = np.empty_like(terms), np.full(counts.shape, self._safe_value(update.target.source))
        for lane, element in enumerate(zip(*at, strict=True)):
            found[lane] = array[element]
            array[element] = combine(found[lane], terms[lane])
        previous[counts] = found
        self.values[update.previous] = previous.T

    def _element(self, buffer: Buffer, indices: Iterable[Expr], active: Lanes) -> tuple[Any, Lanes]:
        """Each lane's indices, and whether they lie inside the buffer."""
        positions = tuple(convert(self.value(index, active), "int64") for index in indices)
        axes = zip(positions, self.memory[buffer].shape, strict=False)
        inside = reduce(np.logical_and, ((at >= 0) & (at < size) for at, size in axes), np.True_)
        if nodes.scope_of(buffer) != nodes.GLOBAL and np.any(active & ~inside):
            outside, *lanes = np.broadcast_arrays(active & ~inside, *positions)
            self._overrun(buffer, [lane[outside][0] for lane in lanes])
        return (*positions, self.threads) if self._is_thread_local(buffer) else positions, inside

    def _window(self, part: Region) -> tuple[tuple[int, ...], Any, Any]:
        """A region's shape, and the slices of the buffer and of the region where the two overlap."""
        starts, extents = map(self._integers, self.bounds(part))
        shape = tuple(max(extent, 0) for extent in extents)
        in_buffer, in_tile = [], []
        for start, extent, size in zip(starts, shape, self.memory[part.source].shape, strict=True):
            low = max(start, 0)
            high = max(min(start + extent, size), low)
            if high - low < extent and all(shape) and nodes.scope_of(part.source) != nodes.GLOBAL:
                self._overrun(part.source, [f"{s}:{s + e}" for s, e in zip(starts, shape, strict=True)])
            in_buffer.append(slice(low, high))
            in_tile.append(slice(low - start, high - start))
        return shape, (*in_buffer, ...), (*in_tile, ...)

    def _overrun(self, buffer: Buffer, indices: Iterable[Any]) -> None:
        self.fail(overrun_message(f"{buffer.name}[{', '.join(map(str, indices))}]", buffer))

    def _safe_value(self, buffer: Buffer) -> Lanes:
        return self.value(safe_value(self.func, buffer), np.True_)

    def _integers(self, exprs: Iterable[Expr]) -> list[int]:
        return [e.value if isinstance(e, tirx.IntImm) else int(self.value(e, np.True_)) for e in exprs]


def overrun_message(access: str, buffer: Buffer) -> str:
    return f"{access} reaches outside the on-chip buffer {buffer.name} of shape {nodes.static_shape(buffer)}"


def assertion_message(assertion: Stmt) -> str:
    text = "".join(str(part.value) for part in assertion.message_parts)
    return f"assertion failed: {text}" if text else "assertion failed"
