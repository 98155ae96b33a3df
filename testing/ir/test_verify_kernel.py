"""The verifier, on IR that is built by hand so that no front end refuses it first."""

import re

import pytest
from tvm import ir, tirx

import tilelang
from tilelang.ir import nodes, ops
from tilelang.ir.launch import NUM_STAGES, Launch

SPAN = ir.Span(ir.SourceName("kernel.py"), 7, 7, 5, 30)
A = nodes.buffer("a", (4, 8), "float32")
TILE = nodes.buffer("tile", (4, 8), "float32", nodes.FRAGMENT)
HALF = nodes.buffer("half", (8, 4), "float16", nodes.SHARED)
SQUARE = nodes.buffer("square", (4, 4), "float32", nodes.FRAGMENT)
COUNTS = nodes.buffer("counts", (4, 4), "int32", nodes.FRAGMENT)
ROW = nodes.buffer("row", (1, 4), "float32", nodes.SHARED)
V = nodes.buffer("v", (1,), "float32", nodes.VARIABLE)
ONE = nodes.const(1, "float32")
i, j = nodes.var("i"), nodes.var("j")
STORE = nodes.store(A, [0, 0], ONE)


def compile_body(*statements):
    allocations = [tirx.AllocBuffer(buffer) for buffer in (TILE, HALF, SQUARE, COUNTS, ROW, V)]
    launch = Launch((nodes.var("b"),), (nodes.const(1),), (1,), nodes.seq([*allocations, *statements]), SPAN)
    func = tirx.PrimFunc([A], launch.to_stmt()).with_attr("global_symbol", "kernel")
    return tilelang.compile(func, 0, target="reference")


def gemm(a, b, c, transpose_a=False, transpose_b=False):
    regions = {"a": nodes.whole(a), "b": nodes.whole(b), "c": nodes.whole(c)}
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b, "clear_accum": nodes.const(0, "bool")}
    return ops.GEMM.make(SPAN, **regions, **flags)


def reduce(src, dst, kind="sum", dim=1):
    regions = {"src": nodes.whole(src), "dst": nodes.whole(dst)}
    return ops.REDUCE.make(SPAN, **regions, kind=kind, dim=dim, clear=True, nan_propagate=False)


def fill(part, value=ONE):
    return ops.FILL.make(SPAN, dst=part, value=value)


def in_parallel(*statements):
    return nodes.parallel([(i, 4)], nodes.seq(statements))


REFUSALS = {
    "a of shape (4, 8) to half of shape (8, 4)": ops.COPY.make(SPAN, src=nodes.whole(A), dst=nodes.whole(HALF)),
    "dtype float16 with a value of dtype float32": fill(nodes.whole(HALF)),
    "the slice 6:12 along axis 1 reaches outside": fill(nodes.region(TILE, [0, 6], [4, 6])),
    "(4, 8) @ (4, 8) -> (4, 4)": gemm(TILE, TILE, SQUARE),
    "one dtype, but have float32 and float16": gemm(TILE, HALF, SQUARE),
    "products of float32 in int32": gemm(TILE, TILE, COUNTS, transpose_b=True),
    "a is a global buffer": gemm(A, TILE, SQUARE, transpose_b=True),
    "C must be a fragment buffer": gemm(ROW, SQUARE, ROW),
    "shape (4,) or (4, 1), not row of shape (1, 4)": reduce(TILE, ROW),
    "along dim 2": reduce(TILE, ROW, dim=2),
    "no reduction 'mean'": reduce(SQUARE, ROW, "mean", 0),
    "input must be a shared or fragment buffer": reduce(A, ROW),
    "tl.fill works on whole tiles": in_parallel(fill(nodes.whole(TILE))),
    "T.Parallel cannot stand inside another": in_parallel(STORE, nodes.parallel([(j, 2)], STORE)),
    "T.Pipelined cannot stand inside": in_parallel(nodes.loop(j, 2, STORE, annotations={NUM_STAGES: 2})),
    "break cannot leave T.Parallel": in_parallel(tirx.Break()),
    "continue is outside any loop": tirx.Continue(),
    "T.Kernel cannot stand inside": nodes.seq([STORE, Launch((j,), (i * 0,), (1,), STORE, None).to_stmt()]),
    "must count from 0": tirx.For(i, 1, 3, tirx.ForKind.SERIAL, STORE),
    "j has no value here": nodes.store(A, [0, j], ONE),
    "i is defined twice": nodes.loop(i, 2, nodes.loop(i, 2, STORE)),
    "needs a constant shape": tirx.AllocBuffer(nodes.buffer("long", (j,), "int8", nodes.SHARED)),
    "popcount is not an expression": nodes.store(COUNTS, [0, 0], tirx.popcount(COUNTS[0, 0])),
    "v has no single value": nodes.seq([in_parallel(nodes.store(V, [0], ONE)), nodes.store(A, [0, 0], V[0])]),
    "v has no single value here": nodes.loop(j, 2, in_parallel(nodes.store(V, [0], V[0] + ONE))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(tilelang.CompileError, match=re.escape(message)):
        compile_body(REFUSALS[message])


def test_a_refusal_has_the_line_and_none_of_tvms_frames():
    with pytest.raises(tilelang.CompileError, match=r"at kernel\.py:7$") as caught:
        compile_body(fill(nodes.whole(HALF)))
    assert caught.value.__context__ is None
    assert not [entry for entry in caught.traceback if "tvm" in str(entry.path)]


def test_a_variable_can_be_used_again_once_it_is_assigned():
    private = in_parallel(nodes.store(V, [0], nodes.cast(i, "float32")), nodes.store(A, [i, 0], V[0]))
    kernel = compile_body(nodes.loop(j, 2, private), nodes.store(V, [0], ONE), nodes.store(A, [0, 0], V[0]))
    assert kernel()[:, 0].tolist() == [1, 1, 2, 3]
