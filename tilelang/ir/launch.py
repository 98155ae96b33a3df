"""A `T.Kernel` launch in the IR: one block-index loop for each axis of the grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tvm import ir, tirx

from . import nodes
from .nodes import Expr, PrimFunc, Span, Stmt, Var

THREADS = "tl.threads"  # annotates the outermost loop, and so marks where a launch begins
NUM_STAGES = "tl.num_stages"  # annotates a `T.Pipelined` loop
SAFE_VALUES = "tl.safe_values"  # function attribute: tensor name -> what a read outside it gives

_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")


@dataclass(frozen=True, eq=False)
class Launch:
    """Block indices and grid extents are in the order that `T.Kernel` takes them."""

    block_vars: tuple[Var, ...]
    grid: tuple[Expr, ...]
    threads: tuple[int, ...]
    body: Stmt
    span: Span | None
    target: Mapping[str, Any] | None = None  # its own entries of the target's description

    @staticmethod
    def match(stmt: Stmt) -> "Launch | None":
        if not (isinstance(stmt, tirx.For) and THREADS in stmt.annotations):
            return None
        loops = [stmt]
        while isinstance(inner := loops[-1].body, tirx.For) and inner.kind == tirx.ForKind.THREAD_BINDING:
            loops.append(inner)
        threads = tuple(int(count) for count in stmt.annotations[THREADS])
        block_vars, grid = zip(*((axis.loop_var, axis.extent) for axis in loops), strict=True)
        return Launch(block_vars, grid, threads, loops[-1].body, stmt.span, stmt.annotations.get(nodes.TARGET))

    def to_stmt(self) -> Stmt:
        body, own = self.body, {nodes.TARGET: self.target} if self.target else {}
        for axis in reversed(range(len(self.grid))):
            block_var, extent = self.block_vars[axis], self.grid[axis]
            binding = tirx.IterVar(ir.Range(0, extent), block_var.name, tirx.IterVar.ThreadIndex, _AXES[axis])
            annotations = {THREADS: list(self.threads), **own} if axis == 0 else None
            zero = nodes.const(0, nodes.dtype_of(block_var))
            kind = tirx.ForKind.THREAD_BINDING
            body = tirx.For(block_var, zero, extent, kind, body, binding, annotations, span=self.span)
        return body

    def with_body(self, body: Stmt) -> "Launch":
        return replace(self, body=body)


def launches(func: PrimFunc) -> list[Launch]:
    """The launches that stand directly in the function's body, in order."""
    return [launch for stmt in nodes.statements(func.body) if (launch := Launch.match(stmt))]


def safe_value(func: PrimFunc, tensor: nodes.Buffer) -> Expr:
    """What a read outside `tensor` gives."""
    return func.attrs.get(SAFE_VALUES, {}).get(tensor.name, nodes.const(0, nodes.dtype_of(tensor)))


def stages_in(stmt: Stmt) -> int:
    """The `num_stages` of a pipelined loop, and 0 for any other statement."""
    return int(stmt.annotations.get(NUM_STAGES, 0)) if isinstance(stmt, tirx.For) else 0
