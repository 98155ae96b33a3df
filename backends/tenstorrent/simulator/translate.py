"""One thread's share of a kernel, as a Python generator."""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, PrimFunc, Stmt

from ..ir.calls.row import DeviceCall
from ..ir.calls.table import device_call
from ..ir.python_printer import PythonPrinter


def interrupted() -> str:
    return "its next turn"


class ThreadProgram(PythonPrinter):
    """One thread's share of a kernel, as a generator. It yields what it waits for whenever a call must be retried.

    One that `is_interrupted` also yields `interrupted` after each call.
    """

    def __init__(self, func: PrimFunc, thread: str, is_interrupted: bool = False) -> None:
        super().__init__()
        self.thread, self.is_interrupted = thread, is_interrupted
        self.start = self.compile(func, "yield from ()", interrupted=interrupted)

    def device_call(self, row: DeviceCall, args: list[Expr]) -> None:
        if action := row.actions.get(self.thread):
            self.line(f"while wait := host.{action}({', '.join([self.row(row), *map(self.expr, args)])}): yield wait")
            if self.is_interrupted:
                self.line("yield interrupted")

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, tirx.For) and not nodes.find(stmt, tirx.BufferStore):
            rows = map(device_call, nodes.find(stmt, tirx.Evaluate))
            if not any(row and self.thread in row.actions for row in rows):
                return
        super().statement(stmt)
