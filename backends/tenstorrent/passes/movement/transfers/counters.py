"""A data mover's count of something, which starts at 0."""

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Stmt


class Counter:
    def __init__(self, name: str) -> None:
        self._variable = nodes.buffer(name, (1,), "int32", nodes.VARIABLE)
        self.value = nodes.load(self._variable, [0])
        self.declaration = tirx.AllocBuffer(self._variable)

    def set(self, value: Expr, span: Span | None) -> Stmt:
        return nodes.store(self._variable, [0], value, span)

    def increment(self, span: Span | None) -> Stmt:
        return self.set(self.value + 1, span)
