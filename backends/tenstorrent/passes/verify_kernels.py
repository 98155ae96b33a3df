"""The verifier of device programs. What depends on the order of execution, the simulator checks."""

from collections import defaultdict

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt

from ..calls import fpu, queues, table
from .separate_launches import LAUNCH
from .split_kernels import KERNEL
from .tensix import Tensix

_ENDS = {queues.RESERVE: "producer", queues.PUSH: "producer", queues.WAIT: "consumer", queues.POP: "consumer"}


@nodes.module_pass
def verify_kernels(mod: Module) -> Module:
    """Checks that each kernel makes its own calls and stays inside DST, and that a queue has one user at each end."""
    users: dict[tuple[int, nodes.Var, str], set[str]] = defaultdict(set)
    for func in (func for func in mod.functions.values() if KERNEL in func.attrs):
        kernel = str(func.attrs[KERNEL])
        _verify_calls(func, kernel, Tensix.of(mod).dst_tiles)
        for stmt in nodes.find(func.body, tirx.Evaluate):
            if (row := table.device_call(stmt)) in _ENDS:
                queue, end = stmt.value.args[0], _ENDS[row]
                ends = users[int(func.attrs[LAUNCH]), queue, end]
                ends.add(kernel)
                _require(len(ends) == 1, f"{queue.name} has more than one {end}", stmt)
    return mod


def _require(condition: bool, fault: str, stmt: Stmt) -> None:
    if not condition:
        raise CompileError(f"malformed device program: {fault}", stmt.span)


def _verify_calls(func: PrimFunc, kernel: str, dst_tiles: int) -> None:
    analyzer = indices.analyzer_for(func)
    for stmt in nodes.find(func.body, tirx.Evaluate):
        if not nodes.statements(stmt):
            continue
        row = table.device_call(stmt)
        _require(
            row is not None and row.runs_in(kernel),
            f"the {kernel} kernel cannot call {nodes.op_name(stmt)}",
            stmt,
        )
        assert row is not None
        _require(len(stmt.value.args) == len(row.params), f"{row.function} takes {len(row.params)} arguments", stmt)
        args = row.arguments(stmt.value)
        span = args["rows"] * args["columns"] if row is fpu.MATMUL else 1
        for slot in (value for name, value in args.items() if name.startswith("dst")):
            bounds = analyzer.const_int_bound(slot + span)
            _require(
                bounds.min_value > 0 and bounds.max_value <= dst_tiles,
                f"a DST section has {dst_tiles} slots",
                stmt,
            )
