"""The calls and marks that one of this target's passes leaves for a later one."""

from tvm import tirx

from ...ir import nodes, ops
from ...ir.launch import Launch
from ...ir.nodes import Buffer, Expr, Stmt
from .exprs import element_dtype, is_nan, let

THREADED = "tl.cpu.threaded"  # annotates a launch whose blocks may run at the same time
OUTLINED = "tl.cpu.outlined"  # annotates a loop of one trip, whose body is a function of its own

COMBINE = "tl.cpu.combine"
MULTIPLY_ADD = "tl.cpu.multiply_add"
ADDRESS = "tl.cpu.address"  # of a buffer, whose elements then lie in row-major order without gaps
WORKER_COUNT = "tl.cpu.worker_count"
LOCK, UNLOCK = "tl.cpu.lock", "tl.cpu.unlock"  # no two threads are between these at one time
PREFETCH = "tl.cpu.prefetch"  # (tensor, *indices): a hint, which may name an element outside the tensor
INTERRUPTED = "tl.cpu.interrupted"  # reads the flag that another thread sets to end the call
STOP = "tl.cpu.stop"  # ends this thread's share of a launch, or an outlined body

for _name in (COMBINE, MULTIPLY_ADD, ADDRESS, WORKER_COUNT):
    nodes.register_op(_name, has_effects=False)
for _name in (LOCK, UNLOCK, PREFETCH, INTERRUPTED, STOP):
    nodes.register_op(_name)


def marked_as_threaded(launch: Launch) -> Stmt:
    loop = launch.to_stmt()
    header = loop.loop_var, loop.min, loop.extent, loop.kind
    return tirx.For(*header, loop.body, loop.thread_binding, {**loop.annotations, THREADED: 1}, span=loop.span)


def is_outlined(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and OUTLINED in stmt.annotations


def address(buffer: Buffer) -> Expr:
    return nodes.call(ADDRESS, [buffer], "int64")


def multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    """Floats are rounded once or twice, whichever the machine does faster."""
    dtype = nodes.dtype_of(c)
    return nodes.call(MULTIPLY_ADD, [a, b, c], dtype) if nodes.is_float(dtype) else tirx.Add(tirx.Mul(a, b), c)


def combine(total: Expr, term: Expr, kind: str, nan_propagate: bool) -> Expr:
    """One step of a reduction. Unlike the arithmetic that it stands for, it lets terms be taken in any order."""
    return nodes.call(COMBINE, [total, term], nodes.dtype_of(total), kind=kind, nan_propagate=nan_propagate)


def is_combining(store: Stmt) -> bool:
    """Whether a store combines a term into the element that it writes."""
    if nodes.op_name(store.value) != COMBINE or not isinstance(total := store.value.args[0], nodes.Load):
        return False
    return total.source.same_as(store.buffer) and nodes.equal(total.indices, store.indices)


def combination(call: Expr) -> Expr:
    """The arithmetic that a `combine` stands for."""
    kind, dtype = str(call.attrs["kind"]), element_dtype(call)
    if kind == "sum" and dtype != "bool":
        return tirx.Add(*call.args)
    if not nodes.is_float(dtype):
        reduction = ops.REDUCTIONS[kind]
        return (reduction.on_bools if dtype == "bool" else reduction.on_numbers)(*call.args)

    def extreme(total: Expr, term: Expr) -> Expr:
        # A total starts as a number, so one comparison skips NaN.
        wins = (tirx.GT if kind == "max" else tirx.LT)(term, total)
        return tirx.Select(tirx.Or(wins, is_nan(term)) if call.attrs["nan_propagate"] else wins, term, total)

    return let(call.args, extreme)
