"""Where a core lies. The core stays a symbol, so that the code does not grow with the grid."""

from dataclasses import dataclass

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, Expr, Module, PrimFunc, Stmt, Var
from tilelang.ir.signature import tensor_params
from tilelang.targets.description import query

from ...runtime.launcher import core_position

# Function attributes.
CORE = "tt.core"  # the variable that numbers the cores: subgrid by subgrid, and along x first within one
CORES = "tt.cores"  # how many cores the host starts
BLOCKS = "tt.blocks"
SUBGRID = "tt.team"  # the width and the height of a subgrid
SHARED = "tt.shared"  # for the report: the loads that are multicast, or that stay in L1


@dataclass(frozen=True, eq=False)
class Placement:
    core: Var
    grid: list[int]
    subgrid: list[int]

    @staticmethod
    def of(func: PrimFunc, mod: Module) -> "Placement":
        return Placement(func.attrs[CORE], nodes.plain(query(mod, "grid")), nodes.plain(func.attrs[SUBGRID]))

    def position(self, subgrids_further: Expr | int = 0) -> tuple[Expr, Expr]:
        """The logical x and y of this core, or of the one in its place in another subgrid."""
        core = self.core + subgrids_further * (self.subgrid[0] * self.subgrid[1])
        x, y = map(self.simplified, core_position(core, self.grid, self.subgrid))
        return x, y

    def simplified(self, expr: Expr) -> Expr:
        analyzer = Analyzer()
        analyzer.update(self.core, tvm.sym.ConstIntBound(0, self.grid[0] * self.grid[1] - 1))
        return analyzer.simplify(expr)


def analyzer_with_bindings(func: PrimFunc) -> Analyzer:
    """Knows the bounds of a dealt launch's variables, whose block indices are bound and no longer looped over."""
    analyzer, bound = Analyzer(), tvm.sym.ConstIntBound
    for size in nodes.find([tensor.shape for tensor in tensor_params(func)], Var):
        analyzer.update(size, bound(0, 2**31 - 1), True)
    cores = nodes.as_int(func.attrs[CORES])
    analyzer.update(func.attrs[CORE], bound(0, max(cores or 2**16, 1) - 1))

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
