"""Counts the calls that a kernel makes, without computing anything."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Stmt

from ..calls.row import DeviceCall
from ..calls.table import CALLS
from ..program import Kernel
from .translate import PythonPrinter


def count_calls(kernel: Kernel, cores: int, program: Mapping[str, Any]) -> Counter[tuple[DeviceCall, str]]:
    """How often all the cores together make each call, on each view; the view is "" for a call that has none."""
    steering = _steering(kernel.func.body)
    scalars = [program["scalars"][scalar.name] for scalar in kernel.scalars]
    for scalar, value in zip(kernel.scalars, scalars, strict=True):
        if value is None and scalar in steering:
            raise ValueError(f"{program['name']} needs its inputs here, because what it does depends on {scalar.name}")
    count = _CountingPrinter().compile(kernel.func, "times = 1")
    counts: Counter[tuple[str, str]] = Counter()
    for core in range(cores):
        count(counts, core, *kernel.views, *(value or 0 for value in scalars))
    return Counter({(CALLS[name], view): total for (name, view), total in counts.items() if total})


def _steering(body: Stmt) -> set[nodes.Var]:
    """The variables on which a trip count, a branch or a mutable scalar depends."""
    steering = set()
    for stmt in reversed(nodes.find(body, (tirx.For, tirx.While, tirx.IfThenElse, tirx.BufferStore))):
        steering.update(set(nodes.find(nodes.header(stmt), nodes.Var)) - {getattr(stmt, "loop_var", None)})
    for binding in reversed(nodes.find(body, tirx.Bind)):
        if binding.var in steering:
            steering.update(nodes.find(binding.value, nodes.Var))
    return steering


class _CountingPrinter(PythonPrinter):
    """A loop whose trips are all alike runs once, with its calls counted that many times."""

    def device_call(self, row: DeviceCall, args: list[Expr]) -> None:
        view = self.expr(args[row.params.index("tensor")]) if "tensor" in row.params else "''"
        self.line(f"host[{row.name!r}, {view}] += times")

    def statement(self, stmt: Stmt) -> None:
        if (
            not isinstance(stmt, tirx.For)
            or nodes.find(stmt, tirx.BufferStore)
            or stmt.loop_var in _steering(stmt.body)
        ):
            super().statement(stmt)
            return
        trips = self.name(nodes.var("trips"))
        self.line(f"{trips} = {self.loop_range(stmt)}")
        self.line(f"for {self.name(stmt.loop_var)} in {trips}[:1]:")
        with self.indented():
            self.line(f"times *= len({trips})")
            self.body(stmt.body)
            self.line(f"times //= len({trips})")
