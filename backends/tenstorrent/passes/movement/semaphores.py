"""Numbers a launch's semaphores. Each is a word at one address on all of its cores, and starts at 0."""

from pathlib import Path
from typing import Any

from tvm import tirx

from tilelang.errors import source_line
from tilelang.ir import nodes
from tilelang.ir.nodes import PrimFunc, Span, Stmt, Var

SEMAPHORES = "tt.semaphores"  # function attribute: the name and the source line of each


class Semaphores:
    """Adds to those that a function already has."""

    def __init__(self, func: PrimFunc) -> None:
        self.described: list[dict[str, Any]] = nodes.plain(func.attrs.get(SEMAPHORES, []))
        self._bindings: list[Stmt] = []

    def new(self, name: str, span: Span | None) -> Var:
        path, line, _ = source_line(span) if span else ("", 0, "")
        self._bindings.append(tirx.Bind(nodes.var(f"semaphore_{name}"), nodes.const(len(self.described))))
        self.described.append({"name": name, "source": f"{Path(path).name}:{line}"})
        return self._bindings[-1].var

    def declared(self, func: PrimFunc) -> PrimFunc:
        """`func`, starting with the new semaphores' names."""
        return nodes.with_body(func, nodes.seq([*self._bindings, func.body])).with_attr(SEMAPHORES, self.described)
