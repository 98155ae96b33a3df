"""Numbers a launch's semaphores."""

from tvm import tirx

from tilelang.errors import file_and_line
from tilelang.ir import nodes
from tilelang.ir.nodes import PrimFunc, Span, Stmt, Var

from ...ir.types import LaunchType, Semaphore


class Semaphores:
    """Adds to those that a function already has."""

    def __init__(self, func: PrimFunc) -> None:
        self.all = list(LaunchType.of(func).semaphores)
        self._bindings: list[Stmt] = []

    def new(self, name: str, span: Span | None) -> Var:
        self._bindings.append(tirx.Bind(nodes.var(f"semaphore_{name}"), nodes.const(len(self.all))))
        self.all.append(Semaphore(name, file_and_line(span)))
        return self._bindings[-1].var

    def declared(self, func: PrimFunc) -> PrimFunc:
        """`func`, starting with the new semaphores' names."""
        return LaunchType.update(nodes.with_body(func, nodes.seq([*self._bindings, func.body])), semaphores=self.all)
