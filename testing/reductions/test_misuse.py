"""What the tracer says about reductions and reducers that break the rules."""

import inspect

import pytest

import tilelang.language as T
from tilelang.language import reduce_op

from ..language.helpers import apply, fails, gives, refused

PLAIN = "(buffer, out, dim=-1, clear=True, batch=1, annotations=None)"
SIGNATURES = {
    "reduce": "(buffer, out, reduce_type, dim, clear, batch=1, annotations=None)",
    **{f"reduce_{kind}": PLAIN for kind in ("sum", "max", "min", "absmax", "bitand", "bitor", "bitxor")},
    "reduce_abssum": "(buffer, out, dim=-1, batch=1, annotations=None)",
    "reducer_init": "(reducer, init=None)",
    "reducer_update": "(target, value)",
    "finalize_reducer": "(reducer, dst=None, batch=1, annotations=None)",
    **{f"warp_reduce_{kind}": "(value)" for kind in ("sum", "max", "min", "bitand", "bitor")},
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(reduce_op, name)).parameters.values()
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    assert str(bare) == SIGNATURES[name]


def tile(shape=4, dtype="int32"):
    return T.alloc_fragment(shape, dtype)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("no reduction 'mean'", lambda: T.reduce(tile(), tile(1), "mean", 0, True)),
        ("needs integers or bools", lambda: T.reduce_bitxor(tile(4, "float32"), tile(1))),
        ("needs a float output", lambda: T.reduce_absmax(tile(), tile(1), nan_propagate=True)),
        ("holds the index 299", lambda: T.reduce_argmax(tile(300), tile(1, "uint8"))),
        ("must be a local or variable", lambda: T.reduce_sum(T.alloc_local(4, "int32"), tile(1))),
        ("must be a shared or fragment", lambda: T.cumsum(T.alloc_local(4, "int32"))),
        ("needs an output of that shape", lambda: T.cumsum(tile(), tile(5))),
        ("`dim` is 1", lambda: T.cummax(tile(), dim=1)),
    ],
)
def test_bad_operands(message, call):
    @fails(message, error=ValueError)
    def _(a, out):
        call()  # here


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("op must be one of", ("int32", "abssum")),
        ("needs integers or bools", ("float32", "bitor")),
        ("has no v1 form", ("int32", "bitor", "all")),
        ('must be "all" or "none"', ("int32", "sum", "some")),
    ],
)
def test_bad_reducers(message, arguments):
    @fails(message)
    def _(a, out):
        T.alloc_reducer(4, *arguments)  # here


def store(buffer, index, value):
    buffer[index] = value


@T.macro
def in_parallel(step, acc):
    for i in T.Parallel(4):
        step(acc, i)  # here


def update(acc):
    in_parallel(lambda acc, i: T.reducer_update(acc[i], 1), acc)


def finalize(acc):
    T.finalize_reducer(acc, tile())


def add(acc):
    store(acc, 0, acc[0] + 1)


init, clear, close = T.reducer_init, T.clear, T.finalize_reducer
EPOCHS = [
    ("never finalized", [init, update]),
    ("already initialised", [init, init]),
    ("finalized after it was finalized", [init, finalize, finalize]),
    ("updated before it is initialised", [update]),
    ("updated after it was finalized", [init, finalize, update]),
    ("finalized before it is initialised", [finalize]),
    ("outside every `T.Parallel`", [init, lambda acc: T.reducer_update(acc[0], 1)]),
    ("cannot be inside `T.Parallel`", [lambda acc: in_parallel(lambda acc, i: init(acc), acc)]),
    ("cannot be read or written", [init, lambda acc: store(tile(), 0, acc[0])]),
    ("cannot be read or written", [init, finalize, lambda acc: T.copy(acc, tile())]),
    ("cannot be read or written", [init, lambda acc: T.copy(tile(), acc)]),
    ("cannot be read or written", [init, lambda acc: T.fill(acc[0:2], 0)]),
    (
        "cannot be read or written",
        [init, lambda acc: in_parallel(lambda acc, i: T.reducer_update(acc[i], acc[0]), acc)],
    ),
    ("cannot have an alias", [lambda acc: T.reshape(acc, (2, 2))]),
    ("needs a reducer", [lambda acc: init(tile())]),
    ("needs a reducer", [lambda acc: update(tile())]),
    ("needs a reducer", [lambda acc: finalize(tile())]),
    ("`init` is float32", [lambda acc: init(acc, T.float32(1))]),
    ("into the reducer", [init, lambda acc: close(acc, acc)]),
    ("the reducer's dtype", [init, lambda acc: close(acc, tile(4, "float32"))]),
    ("must have the shape", [init, lambda acc: close(acc, tile((4, 1)))]),
    ("must have the shape", [init, lambda acc: close(acc, tile(5))]),
    ("must divide", [init, lambda acc: close(acc, tile(), batch=3)]),
    ("mixes", [init, add]),
    ("mixes", [init, clear]),
    ("mixes", [init, close]),
    ("mixes", [clear, update]),
    ("only be filled with 0", [lambda acc: T.fill(acc, 1)]),
    ("already initialised", [clear, clear]),
    ("updated before it is initialised", [add]),
    ("updated after it was finalized", [clear, close, add]),
    ("no store of this form", [clear, lambda acc: store(acc, 0, acc[0] - 1)]),
    ("no store of this form", [clear, lambda acc: store(acc, 0, T.max(acc[0], 1))]),
    ("no store of this form", [clear, lambda acc: store(acc, 0, acc[1] + 1)]),
    ("cannot be read or written", [clear, lambda acc: store(tile(), 0, acc[0])]),
    ("finalized before it is initialised", [close]),
    ("never finalized", [clear, add]),
]


@pytest.mark.parametrize(("message", "steps"), EPOCHS)
def test_epochs_out_of_order(message, steps):
    @fails(message)
    def _(a, out):
        acc = T.alloc_reducer(4, "int32")
        for step in steps:
            step(acc)  # here


def test_value_errors_of_reducers():
    @fails("must be written `reducer[indices]`", error=ValueError)
    def _(a, out):
        T.reducer_update(T.alloc_reducer(4, "int32"), 1)  # here

    @fails("at least 1", error=ValueError)
    def _(a, out):
        T.finalize_reducer(T.alloc_reducer(4, "int32"), tile(), batch=0)  # here


def test_the_scope_of_an_epoch():
    @fails("never initialised")
    def _(a, out):
        T.alloc_reducer(4, "int32")  # here

    @fails("outside the branch in which")
    def _(a, out):
        acc = T.alloc_reducer(4, "int32")
        if a[0] > 0:
            init(acc)
        finalize(acc)  # here

    @fails("in a deeper loop")
    def _(a, out):
        acc = T.alloc_reducer(4, "int32")
        init(acc)
        for _ in T.serial(2):
            finalize(acc)  # here

    @gives([8] * 4, [1])
    def _(a, out):
        acc, total = T.alloc_reducer(4, "int32"), tile()
        init(acc, 7)
        update(acc)
        if a[0] > 0:
            close(acc, total)
        T.copy(total, out)


def test_replication_is_deprecated_and_selects_v1():
    def body(a, out):
        acc = T.alloc_reducer(4, "int32", replication="all")
        init(acc)  # here

    with pytest.warns(DeprecationWarning, match="v1"), refused("mixes"):
        apply(body, [0])
