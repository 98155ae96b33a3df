"""Reducers, and the order in which a kernel's text must open, update and close one.

The v2 form has a call for each step. The deprecated v1 form opens with a fill, updates with a store and
finalizes in place, and is traced as the same epoch.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tvm import tirx

from ..errors import CompileError, located
from ..ir import nodes, ops
from ..ir.nodes import Expr, Span, Stmt
from . import arithmetic, tile_op
from .allocate import on_chip_extents
from .buffers import Buffer, as_slice
from .scalar import DType
from .statements.builder import Block, Kind, current, refusal

_V1_UPDATES = {"sum": "{0} += value", "max": "{0} = T.max({0}, value)", "min": "{0} = T.min({0}, value)"}
_V2_HINT = "use `T.reducer_init`, `T.reducer_update` and `T.finalize_reducer(reducer, dst)`, then read `dst`"


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Buffer:
    """A buffer that combines contributions from the iterations of `T.Parallel` loops, by `op`."""
    extents, builder = on_chip_extents("`T.alloc_reducer`", shape), current("`T.alloc_reducer`")
    builder.require_whole_block("`T.alloc_reducer`")
    if op not in ops.REDUCTIONS:
        raise refusal(f"a reducer's op must be one of {', '.join(ops.REDUCTIONS)}, not {op!r}")
    if ops.REDUCTIONS[op].is_bitwise and nodes.is_float(DType(dtype)):
        raise refusal(f"a {op} reducer needs integers or bools, not {DType(dtype)}")
    reducer = Reducer(extents, dtype, op, builder.span)
    if replication is not None:
        if replication not in ("all", "none"):
            raise refusal(f'`replication` must be "all" or "none", not {replication!r}', "leave it out")
        reducer.settle_form(is_v1=True)
        message = located("`replication` selects the deprecated v1 form of reducers", builder.span, _V2_HINT)
        warnings.warn_explicit(message, DeprecationWarning, str(builder.span.source_name.name), builder.span.line)
    builder.append(reducer.allocation)
    return reducer


class Reducer(Buffer):
    def __init__(self, extents: Sequence[Expr], dtype: Any, kind: str, span: Span) -> None:
        super().__init__(extents, dtype, nodes.REDUCER)
        self._kind, self._span = kind, span
        self._is_v1: bool | None = None
        self._opened: tuple[Block, Span] | None = None
        self._is_closed = False
        self._result: Buffer | None = None  # what a v1 reducer reads as, once it is closed

    def scope(self) -> str:
        return nodes.FRAGMENT

    def use(self) -> nodes.Buffer:
        if self._result is not None:
            return self._result.use()
        hint = f"read it after `T.finalize_reducer({self.name})`" if self._is_v1 else _V2_HINT
        current("a reducer").reducers[self.declaration] = hint
        return super().use()

    def allocation(self) -> Stmt:
        """Called when the reducer's block ends, so its whole epoch has been traced."""
        name = self.declaration.name
        if self._opened is None:
            raise CompileError(f"the reducer `{name}` is never initialised", self._span, _V2_HINT)
        if not self._is_closed:
            hint = "close the epoch with `T.finalize_reducer`"
            raise CompileError(f"the reducer `{name}` is never finalized", self._opened[1], hint)
        buffers = [self] if self._result is None else [self, self._result]
        return nodes.seq(tirx.AllocBuffer(buffer.declaration, span=self._span) for buffer in buffers)

    def _refuse(self, fault: str, hint: str | None = None) -> NoReturn:
        raise refusal(f"the reducer `{self.name}` {fault}", hint)

    def settle_form(self, is_v1: bool) -> None:
        if self._is_v1 not in (None, is_v1):
            self._refuse("mixes the v2 calls with the v1 form: `replication`, a fill, a store or no `dst`", _V2_HINT)
        if is_v1 and self._kind not in _V1_UPDATES:
            raise refusal(f"a {self._kind} reducer has no v1 form: no `replication`, fill or store", _V2_HINT)
        self._is_v1 = is_v1

    # The epoch

    def open(self, init: Any) -> None:
        builder = current("a reducer's init")
        value = arithmetic.operand(ops.REDUCTIONS[self._kind].identity(self.dtype) if init is None else init)
        if isinstance(value, int | float):
            value = arithmetic.constant(value, str(self.dtype))
        builder.require_whole_block("a reducer's init")
        if self._opened is not None:
            self._refuse(f"was already initialised at line {self._opened[1].line}", "allocate one for each epoch")
        if nodes.dtype_of(value) != self.dtype:
            self._refuse(f"is {self.dtype}, but `init` is {nodes.dtype_of(value)}", "convert it with `T.cast`")
        region = nodes.whole(self.use())
        builder.append(ops.REDUCER_INIT.make(builder.span, reducer=region, value=builder.check(value), kind=self._kind))
        self._opened = builder.blocks[-1], builder.span

    def _require_open(self, verb: str) -> Block:
        if self._opened is None:
            self._refuse(f"is {verb} before it is initialised", "fill it first" if self._is_v1 else _V2_HINT)
        if self._is_closed:
            self._refuse(f"is {verb} after it was finalized", "allocate one for each epoch")
        block, span = self._opened
        if not block.is_open:
            self._refuse(
                f"is {verb} outside the {block.kind.value} in which line {span.line} initialised it",
                "keep the whole epoch in one loop or branch",
            )
        return block

    def update(self, indices: Sequence[Expr], value: Any) -> None:
        builder = current("a reducer's update")
        self._require_open("updated")
        if not (self._is_v1 or builder.inside(Kind.PARALLEL)):
            self._refuse("is updated outside every `T.Parallel`", "for one contribution, use `T.Parallel(1)`")
        contribution = builder.check(arithmetic.convert(value, str(self.dtype)))
        target = nodes.load(self.use(), builder.check(list(indices)))
        if problem := builder.bounds.problem(target, builder.blocks[-1].is_guarded):
            raise refusal(*problem)
        builder.append(ops.ReducerUpdate(target, contribution, self._kind, builder.span).to_stmt())

    def close(self, dst: Any, batch: int) -> None:
        builder, block = current("`T.finalize_reducer`"), self._require_open("finalized")
        if any(inner.kind is not Kind.BRANCH for inner in builder.blocks[builder.blocks.index(block) + 1 :]):
            self._refuse("is finalized in a deeper loop than it was initialised in", "finalize it after the loop")
        if isinstance(dst, Reducer):
            self._refuse(f"cannot be finalized into the reducer `{dst.name}`", "pass a fragment as `dst`")
        result = None
        if dst is None:
            dst = result = Buffer(self.extents, self.dtype, nodes.FRAGMENT, self.name)
            result.block = self.block
        target = as_slice(dst, "`dst`")
        tile_op.emit(
            "`T.finalize_reducer`",
            ops.FINALIZE_REDUCER,
            reducer=nodes.whole(self.use()),
            dst=target,
            batch=batch,
        )
        self._is_closed, self._result = True, result

    # The v1 form

    def fill(self, value: Expr) -> None:
        self.settle_form(is_v1=True)
        if self._kind == "sum" and self._opened is None and arithmetic.number_in(value) != 0:
            self._refuse("is a sum, so it can only be filled with 0", "pass the start to `T.reducer_init`")
        self.open(value)

    def store(self, indices: Sequence[Expr], value: Any) -> None:
        self.settle_form(is_v1=True)
        self._require_open("updated")
        old, new = self.load(indices), arithmetic.expression(value)
        if self._kind == "sum" and nodes.equal(_uncast(new), old):
            return  # adding the integer 0 has been folded away
        if type(new) is ops.REDUCTIONS[self._kind].on_numbers:
            for ours, other in ((new.a, new.b), (new.b, new.a)):
                if nodes.equal(_uncast(ours), old):
                    self.update(indices, other)
                    return
        form = _V1_UPDATES[self._kind].format(f"{self.name}[i]")
        self._refuse(f"is a {self._kind}, and takes no store of this form", f"write `{form}`")


def _uncast(value: Expr) -> Expr:
    return value.value if isinstance(value, tirx.Cast) else value


def as_reducer(value: Any, what: str) -> Reducer:
    if not isinstance(value, Reducer):
        raise refusal(f"{what} needs a reducer, not {arithmetic.describe(value)}", "use `T.alloc_reducer`")
    return value
