"""Layer IR, and its verifier.

A function at this level is a list of host steps and layers. A host step is a loop nest that the reference
interpreter runs. A layer is a batch of matrix results that the device makes from int8 operands, by a recipe.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Span, Stmt

from ..mapper.task import Recipe, Task

_LAYER = "tpu.layer"
_HOST_WORK = "tpu.host_work"
nodes.register_op(_LAYER)


def host_step(work: str, body: Stmt) -> Stmt:
    """`work` is the report's line for the step, or empty if the step only copies a matrix as it is."""
    return tirx.AttrStmt(work, _HOST_WORK, nodes.const(0), body)


def host_work(stmt: Stmt) -> str | None:
    is_step = isinstance(stmt, tirx.AttrStmt) and stmt.attr_key == _HOST_WORK
    return str(stmt.node) if is_step else None


@dataclass(frozen=True, eq=False)
class Layer:
    """`result` is indexed by batch, row and column, and each operand by those and by its position along K.

    An operand has extent 1 where it does not vary, but weights have T columns at least. A result that takes
    several passes is an integer of `bits` bits, of which the passes give the highest.
    """

    result: Buffer
    operands: tuple[Buffer, ...]
    recipe: Recipe
    bits: int
    is_signed: bool
    span: Span | None
    programs: tuple[str, ...] = ()
    """Once the layer is scheduled, the functions that its launches run: the one for whole tiles first."""

    def task(self, lanes: int) -> Task:
        _, rows, columns = nodes.static_shape(self.result)
        return Task(self.recipe, rows, -(-columns // lanes))

    @staticmethod
    def match(stmt: Stmt) -> "Layer | None":
        if nodes.op_name(stmt) != _LAYER:
            return None
        result, *operands = (load.source for load in stmt.value.args)
        attrs: Mapping = nodes.plain(stmt.value.attrs)
        recipe, programs = Recipe.from_lists(json.loads(attrs["recipe"])), tuple(attrs["programs"])
        return Layer(result, tuple(operands), recipe, attrs["bits"], bool(attrs["is_signed"]), stmt.span, programs)

    def to_stmt(self) -> Stmt:
        regions = map(nodes.whole, (self.result, *self.operands))
        attrs = {"recipe": json.dumps(self.recipe), "bits": self.bits, "is_signed": self.is_signed}
        return nodes.call_stmt(_LAYER, regions, self.span, programs=list(self.programs), **attrs)


@nodes.function_pass
def verify_layers(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Checks that host steps have filled each int8 operand that a layer's recipe names."""
    filled: set[Buffer] = set()
    for stmt in nodes.statements(func.body):
        if host_work(stmt) is not None:
            filled.update(store.buffer for store in nodes.find(stmt, tirx.BufferStore))
        elif layer := Layer.match(stmt):
            ready = [each for each in layer.operands if each in filled and nodes.dtype_of(each) == "int8"]
            if len(ready) != len(layer.recipe.operands):
                raise CompileError("malformed layer IR: a layer lacks one of its int8 operands", stmt.span)
        elif not isinstance(stmt, tirx.AllocBuffer):
            raise CompileError("malformed layer IR: a statement is neither a host step nor a layer", stmt.span)
    return func
