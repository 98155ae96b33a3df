"""Reductions across the threads of a block, as TVM spells them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from ..ir import nodes, ops, threads
from ..ir.evaluate import Evaluator
from ..ir.nodes import Expr, Var
from . import arithmetic, math_op
from .allocate import alloc_shared, alloc_var
from .buffers import Element, element_count
from .fill_op import fill
from .loops import each_index, index_to_coordinates
from .scalar import Scalar
from .statements.builder import Builder, current, refusal
from .thread_op import collective, get_thread_bindings, get_thread_extents, open_launch, thread_index

_WHAT = "`T.tvm_thread_allreduce`"


@dataclass(frozen=True, eq=False)
class CommReducer:
    """`combiner` takes some values and as many others, and gives as many results. It may be applied in any order."""

    combiner: Callable[..., Any]
    identity: Sequence[Any]

    def combine(self, first: Sequence[Any], second: Sequence[Any]) -> list[Expr]:
        result = self.combiner(*first, *second)
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) != len(first):
            raise refusal(f"the combiner gives {len(results)} results for {len(first)} values")
        return list(map(arithmetic.expression, results))

    def kinds(self, dtypes: Sequence[str]) -> list[str] | None:
        """The plain reduction that each value undergoes, if each has one."""
        first, second = ([nodes.var("term", dtype) for dtype in dtypes] for _ in range(2))
        with current(_WHAT).expression_only("a combiner"):
            results = self.combine(list(map(Scalar, first)), list(map(Scalar, second)))
        kinds = [_kind_of(*each) for each in zip(results, first, second, strict=True)]
        return None if None in kinds else [kind for kind in kinds if kind]


def _kind_of(result: Expr, a: Var, b: Var) -> str | None:
    for kind, reduction in ops.REDUCTIONS.items():
        is_defined = not (reduction.is_bitwise and nodes.is_float(nodes.dtype_of(a)))
        if is_defined and any(nodes.equal(result, reduction.combine_exprs(*pair)) for pair in ((a, b), (b, a))):
            return kind
    return None


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> CommReducer:
    """How `T.tvm_thread_allreduce` combines values, and what stands for one that takes no part."""
    if not callable(combiner) or not isinstance(identity, tuple | list) or not identity:
        raise refusal("`T.comm_reducer` takes a function and a list", "write `T.comm_reducer(lambda x, y: x + y, [0])`")
    return CommReducer(combiner, tuple(identity))


def attr(node: Any = None, attr_key: Any = None, value: Any = None) -> AbstractContextManager[None]:
    """Sets the `T.comm_reducer` of the reductions in its body, or after it. Any other attribute is a hint for GPUs."""
    if not isinstance(node, CommReducer):
        return nullcontext()
    builder = current("`T.attr`")
    outer, builder.comm_reducer = builder.comm_reducer, node
    return _restoring(builder, outer)


@contextmanager
def _restoring(builder: Builder, outer: CommReducer | None) -> Iterator[None]:
    yield
    builder.comm_reducer = outer


def tvm_thread_allreduce(count: Any, *operands: Any, dtype: Any = None) -> None:
    """Takes `count` values, a condition, `count` destinations and then the thread indices to reduce along.

    Each thread gets the combination of the values of all that differ from it only in those indices.
    """
    builder = current(_WHAT)
    open_launch(_WHAT)
    builder.require_whole_block(_WHAT)
    reducer, size = builder.comm_reducer, arithmetic.number_in(arithmetic.operand(count))
    if reducer is None:
        hint = 'put it under `with T.attr(T.comm_reducer(combiner, identity), "reduce_scope", 0):`'
        raise refusal(f"{_WHAT} needs to be told how to combine values", hint)
    if size != len(reducer.identity):
        raise refusal(f"{_WHAT} is given a count of {count}, but its `T.comm_reducer` is for {len(reducer.identity)}")
    targets = operands[size + 1 : 2 * size + 1]
    if len(operands) < 2 * size + 2 or not all(isinstance(target, Element) for target in targets):
        hint = "write `T.tvm_thread_allreduce(1, value, True, total[0], thread_index)`"
        raise refusal(f"{_WHAT} takes a count, values, a condition, elements to store to and thread indices", hint)

    values = [Scalar(arithmetic.expression(value)) for value in operands[:size]]
    identity = [value.dtype(start) for value, start in zip(values, reducer.identity, strict=True)]
    terms = [math_op.if_then_else(operands[size], *pair) for pair in zip(values, identity, strict=True)]
    axes = "".join(sorted({_axis_of(index) for index in operands[2 * size + 1 :]}))
    if kinds := reducer.kinds([str(term.dtype) for term in terms]):
        pairs = zip(terms, kinds, strict=True)
        totals = [collective(_WHAT, threads.ALL_REDUCE, term.asobject(), kind=kind, axes=axes) for term, kind in pairs]
    else:
        totals = _folded(reducer, terms, identity, axes)
    for target, total in zip(targets, totals, strict=True):
        target.store(total)


def _axis_of(index: Any) -> str:
    """Which of x, y and z a thread index counts along, or "" if it is always 0."""
    thread, counts = thread_index().asobject(), get_thread_extents()
    value = current(_WHAT).bounds.simplest(arithmetic.integer(index, "a thread index"))
    if set(nodes.find(value, Var)) <= {thread}:
        everyone = np.arange(np.prod(counts))
        found = Evaluator({thread: everyone}).value(value, np.True_)
        for axis, along in zip(("", *threads.AXES), (0, *np.unravel_index(everyone, counts, "F")), strict=True):
            if np.all(found == along):
                return axis
    raise refusal(f"`{index}` is no thread index, so {_WHAT} cannot run along it", "pass a `T.get_thread_binding(dim)`")


def _folded(reducer: CommReducer, terms: list[Scalar], identity: list[Scalar], axes: str) -> list[Any]:
    """Each thread goes through the values of its whole group."""
    builder, counts, own = current(_WHAT), get_thread_extents(), get_thread_bindings()
    dims = [dim for dim in (2, 1, 0) if counts[dim] > 1] or [0]
    along = [dim for dim in dims if threads.AXES[dim] in axes]
    offered = [alloc_shared([counts[dim] for dim in dims], term.dtype) for term in terms]
    totals = [alloc_var(start.dtype, init=start) for start in identity]
    for buffer, total, term, start in zip(offered, totals, terms, identity, strict=True):
        buffer.name, total.buffer.name = "offered", "total"
        fill(buffer, start)
        buffer[[own[dim] for dim in dims]] = term
    shape = [counts[dim] for dim in along] or [1]
    with each_index(tirx.ForKind.SERIAL, [element_count(shape)]) as (member,):
        position = dict(enumerate(own)) | dict(zip(along, index_to_coordinates(member, shape), strict=False))
        others = [buffer[[position[dim] for dim in dims]] for buffer in offered]
        results = [builder.snapshot("combined", result) for result in reducer.combine(totals, others)]
        for total, result in zip(totals, results, strict=True):
            total.store(result)
    return totals
