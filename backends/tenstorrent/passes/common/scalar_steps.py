"""The statements of a block that only work out integers: names, the reader's fetches, and control flow round them."""

from collections.abc import Collection, Sequence

from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.nodes import Buffer, Stmt, Var

from .sections import fetched_word, kernel_of


def defined_by(stmt: Stmt) -> set[Var]:
    """The names, words and variables that a statement sets for those after it, if it does nothing else."""
    if isinstance(stmt, tirx.Bind):
        return {stmt.var}
    if isinstance(stmt, tirx.AllocBuffer):
        return {stmt.buffer} if accesses.is_variable(stmt.buffer) else set()
    if (word := fetched_word(stmt)) is not None:
        return {word} if kernel_of(stmt) == "reader" else set()
    if isinstance(stmt, tirx.BufferStore):
        return {stmt.buffer} if accesses.is_variable(stmt.buffer) else set()
    if not isinstance(stmt, tirx.For | tirx.While | tirx.IfThenElse):
        return set()
    inner = [defined_by(part) for body in nodes.bodies(stmt) for part in nodes.statements(body)]
    return {each for own in inner for each in own if nodes.is_buffer(each)} if all(inner) else set()


def settled_variables(body: Stmt) -> set[Buffer]:
    """Those that only such statements set, before the block's first transfer and before any name reads them."""
    statements = nodes.statements(body)
    settled = {stmt.buffer for stmt in statements if isinstance(stmt, tirx.AllocBuffer) and defined_by(stmt)}
    is_open, named = True, set[Var]()
    for stmt in statements if settled else []:
        is_open = is_open and not any(tile.ops_in(stmt))
        written = {store.buffer for store in nodes.find(stmt, tirx.BufferStore)}
        settled -= written & named if is_open and defined_by(stmt) else written
        named.update(nodes.find(stmt.value, Var) if isinstance(stmt, tirx.Bind) else [])
    return settled


def leading_to(statements: Sequence[Stmt], wanted: Collection[Var]) -> list[Stmt]:
    """Those that the `wanted` names, words and settled variables need."""
    kept: list[Stmt] = []
    needed = set(wanted)
    for stmt in reversed(statements):
        if defined_by(stmt) & needed:
            kept.insert(0, stmt)
            needed.update(nodes.find(stmt, Var))
    return kept
