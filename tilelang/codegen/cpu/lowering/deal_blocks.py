"""Turns each launch into loops: over its grid, or over threads that take blocks from a shared count.

Threads take long stretches of blocks first and single ones last, so they seldom meet and yet finish together.

Needs the result of `number_failures`, and leaves no launch.
"""

from functools import reduce

from tvm import tirx

from ....ir import nodes
from ....ir.launch import Launch
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from ..calls import LOCK, THREADED, UNLOCK, WORKER_COUNT, address
from ..exprs import INDEX, as_index

_MUTEX_WORDS = 16  # more than a pthread_mutex_t takes on any system
_STRETCHES = 4  # a thread takes this fraction of its even share of the blocks that are left


@nodes.function_pass
def deal_blocks(func: PrimFunc, _mod: Module) -> PrimFunc:
    def deal(loop: Stmt) -> Stmt:
        if (launch := Launch.match(loop)) is None:
            return loop
        if THREADED in loop.annotations:
            return _on_threads(launch)
        body = launch.body
        for block_var, extent in reversed(list(zip(launch.block_vars, launch.grid, strict=True))):
            body = nodes.loop(block_var, extent, body, span=launch.span)
        return body

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, deal))


def _mutex_call(action: str, mutex: Buffer, *more: Expr) -> Stmt:
    return tirx.Evaluate(tirx.call_extern("int32", f"pthread_mutex_{action}", address(mutex), *more))


def _on_threads(launch: Launch) -> Stmt:
    dealing, updating = (nodes.buffer(name, (_MUTEX_WORDS,), INDEX, nodes.LOCAL) for name in ("dealing", "updating"))
    dealt = nodes.buffer("dealt", (1,), INDEX, nodes.VARIABLE)
    extents = [nodes.var("blocks", INDEX) for _ in launch.grid]
    worker, first, count, step = (nodes.var(name, INDEX) for name in ("worker", "first", "count", "step"))
    total, workers, zero = reduce(tirx.Mul, extents), nodes.call(WORKER_COUNT, [], INDEX), as_index(0)

    # As on a GPU, the first axis runs fastest.
    places, rest = [], tirx.Add(first, step)
    for block_var, extent in zip(launch.block_vars, extents, strict=True):
        places.append(tirx.Bind(block_var, nodes.cast(tirx.FloorMod(rest, extent), nodes.dtype_of(block_var))))
        rest = tirx.FloorDiv(rest, extent)

    def lock_call(stmt: Stmt) -> Stmt:
        action = {LOCK: "lock", UNLOCK: "unlock"}.get(nodes.op_name(stmt) or "")
        return _mutex_call(action, updating) if action else stmt

    stretch = [
        _mutex_call("lock", dealing),
        tirx.Bind(first, tirx.Max(dealt[0], zero)),
        tirx.Bind(count, tirx.Max(tirx.Div(total - first, workers * _STRETCHES), as_index(1))),
        nodes.store(dealt, [0], first + count),
        _mutex_call("unlock", dealing),
        tirx.IfThenElse(first >= total, tirx.Break(), None),
        nodes.loop(step, count, nodes.seq([*places, nodes.rewrite(launch.body, tirx.Evaluate, lock_call)])),
    ]
    share = tirx.While(nodes.const(True, "bool"), nodes.seq(stretch))
    return nodes.seq(
        [
            *(tirx.Bind(name, tirx.Max(as_index(n), zero)) for name, n in zip(extents, launch.grid, strict=True)),
            *map(tirx.AllocBuffer, (dealing, updating, dealt)),
            *(_mutex_call("init", mutex, zero) for mutex in (dealing, updating)),
            nodes.store(dealt, [0], zero),
            nodes.loop(worker, workers, share, tirx.ForKind.PARALLEL, launch.span),
            *(_mutex_call("destroy", mutex) for mutex in (dealing, updating)),
        ]
    )
