"""What a data mover does for one load or store, however the elements lie in the tensor."""

from abc import ABC, abstractmethod

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt
from tilelang.ir.numbers import convert

from ....ir.calls import dataflow
from ....ir.tensors import TensorType


class Transfer(ABC):
    """Between `value`, whose block is at `pointer`, and the tensor `handle`."""

    def __init__(
        self, op: tile.Load | tile.Store, view: TensorType, handle: nodes.Var, analyzer: Analyzer, side: int
    ) -> None:
        self.op, self.view, self.handle, self.analyzer, self.side = op, view, handle, analyzer, side
        self.value: Buffer = op.result if isinstance(op, tile.Load) else op.source
        self.pointer, self.page_bytes = nodes.var(f"at_{self.value.name}"), view.format.page_bytes(side)
        self.size = self.page_bytes // side**2  # of an element

    def locate(self) -> Stmt:
        """Binds `pointer`, once for all the tiles."""
        row = dataflow.WRITE_POINTER if isinstance(self.op, tile.Load) else dataflow.READ_POINTER
        return tirx.Bind(self.pointer, row.expr(self.value), self.op.span)

    def safe_value(self) -> Expr | int:
        safe = self.view.safe_value
        return nodes.const(safe, "float32") if self.view.format.is_float else convert(int(safe), "int32").item()

    @abstractmethod
    def position(self) -> list[Expr]:
        """What tells one of its reads from the next, so that they can take turns on the NoCs."""

    @abstractmethod
    def reads(self, noc: Expr | None = None) -> Stmt: ...

    @abstractmethod
    def writes(self, noc: Expr | None = None) -> Stmt: ...

    @abstractmethod
    def edges(self) -> list[Stmt]:
        """What is left to do when the reads have arrived."""
