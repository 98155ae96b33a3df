"""Fetches a word once, where a block reads it again from a tensor that the launch leaves as it is.

Later passes can then tell that two uses are of one number. Needs tile IR with a function for each launch.
"""

from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt, Var

from ..common.kinds import launch_pass


@launch_pass
def reuse_fetches(func: PrimFunc, _mod: Module) -> PrimFunc:
    if len(nodes.find(func.body, tirx.Bind)) < 2:
        return func
    written, earlier = set(accesses.written(func.body)), dict[Var, Expr]()

    def without_repeats(body: Stmt, known: list[tuple[Expr, Var]]) -> Stmt:
        kept, known = [], list(known)
        for stmt in nodes.statements(body):
            if (element := tile.fetched(stmt)) is not None and element.source not in written:
                value = nodes.substitute(element, earlier)
                if (name := next((name for other, name in known if nodes.equal(other, value)), None)) is not None:
                    earlier[stmt.var] = name
                    continue
                known.append((value, stmt.var))
            kept.append(tile.map_bodies(stmt, lambda inner: without_repeats(inner, known)))
        return nodes.seq(kept)

    (launch,) = launches(func)
    body = without_repeats(launch.body, [])
    return nodes.with_body(func, launch.with_body(nodes.substitute(body, earlier)).to_stmt()) if earlier else func
