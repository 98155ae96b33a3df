"""The verifier of tile IR."""

from tvm import tirx

from ..errors import CompileError
from . import nodes, tile
from .launch import Launch
from .nodes import Buffer, Module, PrimFunc, Stmt
from .ops import OPS


@nodes.function_pass
def verify_tile_ir(func: PrimFunc, _mod: Module) -> PrimFunc:
    """Checks that every value is written once, before it is read, and that data steers only through a fetch."""
    written: set[Buffer] = set()
    for stmt in nodes.statements(func.body):
        launch = Launch.match(stmt)
        _require(launch is not None, "a statement stands outside every launch", stmt)
        assert launch is not None
        _verify(launch.body, set(), written)
    return func


def _require(condition: bool, fault: str, stmt: Stmt) -> None:
    if not condition:
        raise CompileError(f"malformed tile IR: {fault}", stmt.span)


def _verify(body: Stmt, outer: set[Buffer], written: set[Buffer]) -> None:
    visible = set(outer)
    for stmt in nodes.statements(body):
        if op := tile.parse(stmt):
            _verify_op(stmt, op, visible, written)
        elif isinstance(stmt, tirx.AllocBuffer):
            scope = nodes.scope_of(stmt.buffer)
            _require(scope in (tile.VALUE, tile.STATE, tile.SCRATCH, nodes.VARIABLE), f"a {scope} buffer remains", stmt)
            if scope == tile.STATE:
                visible.add(stmt.buffer)
        else:
            scalar = tirx.For | tirx.While | tirx.IfThenElse | tirx.Bind | tirx.BufferStore | tirx.AssertStmt
            _require(isinstance(stmt, scalar), f"{type(stmt).__name__} is not a tile op", stmt)
            fetched = tile.fetched(stmt)
            loads = nodes.find(nodes.header(stmt) if fetched is None else fetched.indices, nodes.Load)
            _require(all(nodes.scope_of(load.source) == nodes.VARIABLE for load in loads), "data steers", stmt)
            for inner in nodes.bodies(stmt):
                _verify(inner, visible, written)


def _verify_op(stmt: Stmt, op: tile.TileOp, visible: set[Buffer], written: set[Buffer]) -> None:
    for operand in op.operands:
        _require(operand in visible, f"{operand.name} is read where it has no value", stmt)
    if isinstance(op, tile.Map):
        _require(len(op.operands) == len(nodes.find(op.expr, nodes.Load)), "a map reads memory directly", stmt)
    elif isinstance(op, tile.ScalarCode):
        _require(not tile.tile_loads(op.body), "scalar code reads a value", stmt)
    elif not isinstance(op, tile.Print):
        row = OPS[nodes.op_name(stmt) or ""]
        try:
            row.check(**(row.match(stmt) or {}))
        except ValueError as error:
            _require(False, str(error), stmt)
    if op.result is None:
        return
    _require(tile.is_state(op.result) == isinstance(op, tile.Carry), "only a carry may write a state", stmt)
    if not tile.is_state(op.result):
        _require(op.result not in written, f"{op.result.name} is written twice", stmt)
        written.add(op.result)
        visible.add(op.result)
