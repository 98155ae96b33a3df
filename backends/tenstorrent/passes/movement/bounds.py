"""The bounds of the variables in a launch whose blocks are dealt to cores."""

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, PrimFunc, Stmt, Var
from tilelang.ir.signature import tensor_params

from ...ir.types import LaunchType


def analyzer_with_bindings(func: PrimFunc) -> Analyzer:
    """Knows the bounds of a dealt launch's variables, whose block indices are bound and no longer looped over."""
    analyzer, bound = Analyzer(), tvm.sym.ConstIntBound
    for size in nodes.find([tensor.shape for tensor in tensor_params(func)], Var):
        analyzer.update(size, bound(0, 2**31 - 1), True)
    cores = LaunchType.of(func).dealt_to
    analyzer.update(cores.number, bound(0, max(nodes.as_int(cores.count) or 2**16, 1) - 1))

    def visit(body: Stmt) -> None:
        for stmt in nodes.statements(body):
            if isinstance(stmt, tirx.Bind) and nodes.dtype_of(stmt.var) in ("int32", "int64"):
                analyzer.update(stmt.var, analyzer.const_int_bound(stmt.value), True)
            elif isinstance(stmt, tirx.For):
                least, end = analyzer.const_int_bound(stmt.min), analyzer.const_int_bound(nodes.loop_end(stmt))
                analyzer.update(stmt.loop_var, bound(least.min_value, max(end.max_value - 1, least.min_value)), True)
            for inner in [stmt.body] if isinstance(stmt, tirx.AttrStmt) else nodes.bodies(stmt):
                visit(inner)

    visit(func.body)
    return analyzer
