"""Splits each launch into its reader, compute and writer functions.

Each keeps its own calls, the control flow around them and the scalars that these use. Its parameters are its
run-time arguments: the core's number, the tensors that it moves and the kernel's scalars that it reads.

Needs each call to be marked with its kernel.
"""

from itertools import takewhile

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt, Var
from tilelang.ir.signature import scalar_vars

from ...ir.calls import table
from ...ir.calls.row import KERNELS
from ..common.sections import is_tensor_handle, kernel_of
from ..launches.separate_launches import LAUNCH
from ..movement.placement import CORE

KERNEL = "tt.kernel"  # function attribute: which of the three it is
IN_EVERY_KERNEL = "tt.in_every_kernel"  # annotates the loops whose trips the kernels go through together


@nodes.module_pass
def split_kernels(mod: Module) -> Module:
    functions = {name.name_hint: func for name, func in mod.functions.items() if LAUNCH not in func.attrs}
    for launch in mod.functions.values():
        if LAUNCH not in launch.attrs:
            continue
        for kernel in KERNELS:
            body = kernel_body(launch.body, kernel)
            used = dict.fromkeys(nodes.find(body, Var))
            tensors = [v for v in used if is_tensor_handle(v)]
            params = [launch.attrs[CORE], *tensors, *(v for v in scalar_vars(launch) if v in used)]
            name = f"{launch.attrs['global_symbol']}_{kernel}"
            func = tirx.PrimFunc(params, body, attrs=launch.attrs, span=launch.span)
            functions[name] = func.with_attr({"global_symbol": name, KERNEL: kernel})
    return tvm.IRModule(functions, attrs=mod.attrs)


def kernel_body(launch: Stmt, kernel: str) -> Stmt:
    body = _part(launch, kernel)
    return pruned(body) if any(map(table.device_call, nodes.find(body, tirx.Evaluate))) else nodes.seq([])


def declarations(kernel: PrimFunc) -> tuple[list[Stmt], Stmt]:
    """The statements that name a kernel's circular buffers, which come first, and the rest of its body."""
    parts = nodes.statements(kernel.body)
    bindings = list(takewhile(_names_a_buffer, parts))
    return bindings, nodes.seq(parts[len(bindings) :])


def _names_a_buffer(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.Bind) and stmt.var.name.startswith("cb_") and isinstance(stmt.value, tirx.IntImm)


def pruned(body: Stmt) -> Stmt:
    """`body` without the scalars that nothing reads, and the control flow that then holds nothing."""
    while not nodes.equal(body, leaner := _without_unused(body, _needed(body))):
        body = leaner
    return body


def _part(body: Stmt, kernel: str) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        if owner := kernel_of(stmt):
            parts += [stmt.body] if owner == kernel else []
        elif isinstance(stmt, tirx.For):
            marks, inner = {**stmt.annotations, IN_EVERY_KERNEL: True}, _part(stmt.body, kernel)
            parts.append(
                tirx.For(stmt.loop_var, stmt.min, stmt.extent, stmt.kind, inner, None, marks, stmt.step, stmt.span)
            )
        else:
            parts.append(nodes.with_bodies(stmt, [_part(inner, kernel) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)


def _needed(body: Stmt) -> set[Var]:
    """The variables that calls or control flow read, and those that these are computed from."""
    readers: list[object] = [stmt for stmt in nodes.find(body, tirx.Evaluate) if table.device_call(stmt)]
    for stmt in nodes.find(body, (tirx.For, tirx.While, tirx.IfThenElse)):
        readers += [stmt.min, stmt.extent] if isinstance(stmt, tirx.For) else [stmt.condition]
    needed, known = set(nodes.find(readers, Var)), -1
    while known != len(needed):
        known = len(needed)
        for stmt in nodes.find(body, (tirx.Bind, tirx.BufferStore)):
            if _assigned(stmt) in needed:
                needed.update(nodes.find(stmt.value, Var))
    return needed


def _assigned(stmt: Stmt) -> Var | None:
    if isinstance(stmt, tirx.BufferStore | tirx.AllocBuffer):
        return stmt.buffer
    return stmt.var if isinstance(stmt, tirx.Bind) else None


def _without_unused(body: Stmt, needed: set[Var]) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        if inner := nodes.bodies(stmt):
            inner = [_without_unused(part, needed) for part in inner]
            parts += [nodes.with_bodies(stmt, inner)] if any(map(nodes.statements, inner)) else []
        elif (variable := _assigned(stmt)) is None or variable in needed:
            parts.append(stmt)
    return nodes.seq(parts)
