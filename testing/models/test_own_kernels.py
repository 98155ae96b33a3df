"""A user's own kernels as layers of a model."""

import pytest
import torch
from torch import nn

import tilelang
import tilelang.language as T
import tilelang.pytorch

from .support import TENSIX, assert_same, both_ways, directly, random

OFFSET = 1.0


@tilelang.jit
def scaled(x, factor: T.float32):
    rows, columns = T.const("rows, columns")
    x: T.Tensor((rows, columns), "float32")
    y = T.empty((rows, columns), "float32")
    with T.Kernel(1):
        for i, j in T.Parallel(rows, columns):
            y[i, j] = x[i, j] * factor + OFFSET
    return y


@tilelang.jit(out_idx=[1, 2])
def three_results(columns):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        x: T.Tensor((rows, columns), "float32"),
        doubled: T.Tensor((rows, columns), "float32"),
        squared: T.Tensor((rows, columns), "float32"),
        step: T.int32,
        total: T.Tensor((rows, columns), "float32"),
    ):
        with T.Kernel(T.ceildiv(rows, 32)) as b:
            for i, j in T.Parallel(32, columns):
                doubled[b * 32 + i, j] = 2 * x[b * 32 + i, j]
                squared[b * 32 + i, j] = x[b * 32 + i, j] * x[b * 32 + i, j]
                total[b * 32 + i, j] += step * x[b * 32 + i, j]

    return main


@tilelang.jit
def add_into(x: T.Tensor, y: T.Tensor):
    with T.Kernel(1):
        for i, j in T.Parallel(*x.shape):
            y[i, j] += x[i, j]


@torch.library.custom_op("testing::scaled", mutates_args=())
def scaled_op(x: torch.Tensor, factor: float) -> torch.Tensor:
    return scaled(x, factor) - OFFSET


@torch.library.custom_op("testing::add_into", mutates_args=["y"])
def add_into_op(x: torch.Tensor, y: torch.Tensor) -> None:
    add_into(x, y)


scaled_op.register_fake(lambda x, factor: torch.empty_like(x))
scaled_op.register_autograd(
    lambda ctx, gradient: (scaled_op(gradient, ctx.factor), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
)


def mixed(x):
    total = x.exp()
    doubled, squared = three_results(x.shape[1])(scaled(x + 1, 0.5), 3, total)
    add_into(doubled, squared)
    add_into_op(x, total)
    return doubled, squared, total, scaled_op(x, 2.0)


def mixed_in_torch(x):
    y = (x + 1) * 0.5 + OFFSET
    return 2 * y, y * y + 2 * y, x.exp() + 3 * y + x, 2 * x


def compiled_with_report(way, model, x, **options):
    if way == "directly":
        compiled = directly(model, x, **options)
        return compiled, compiled.report
    torch.compiler.reset()
    reports = []
    compiled = torch.compile(model, backend="tilelang", fullgraph=True, options={**options, "report": reports.append})
    return compiled, lambda: reports[-1]


@pytest.mark.parametrize(("way", "target"), [("directly", "cpu"), ("through dynamo", TENSIX)])
def test_kernels_are_layers_on_the_models_target(way, target):
    x = random(5, 32)
    compiled, report = compiled_with_report(way, mixed, x, target=target)
    for each in x, 2 * x:
        assert_same(compiled(each), mixed_in_torch(each), 1e-5)
    rows = [row for row in report().tables["Layers"] if row["where"] == "device"]
    assert {"scaled", "main", "add_into", "testing.scaled"} <= {row["ops"] for row in rows}
    assert target == "cpu" or all(row["cycles"] for row in rows)
    assert not any("torch" in step or "capture" in step for step in report().host_work)


@both_ways
def test_a_change_to_what_a_kernel_reads_is_followed(compile, monkeypatch):
    x = random(3, 4)
    compiled = compile(lambda x: scaled(x, 2.0).relu(), x)
    monkeypatch.setitem(globals(), "OFFSET", 0.25)
    assert_same(compiled(x), (2 * x + 0.25).relu(), 1e-6)


def test_the_gradient_of_an_operator_may_be_a_kernel_too():
    layer, x = nn.Linear(4, 4), random(3, 4)
    compiled = directly(lambda x: scaled_op(layer(x), 3.0), x)
    found, expected = (torch.autograd.grad(y.square().sum(), layer.weight) for y in (compiled(x), 3 * layer(x)))
    assert_same(found, expected, 1e-5)
    assert ("testing.scaled",) in [each.ops for each in compiled.backward_layers if each.where == "device"]
    with pytest.raises(RuntimeError, match="the kernel scaled has no gradient"):
        directly(lambda x: scaled(layer(x), 3.0), x, fallback=True)(x).sum().backward()


@tilelang.jit
def repeated(x: T.Tensor, count: T.Tensor):
    y = T.empty(x.shape, "float32")
    with T.Kernel(1):
        total = T.alloc_fragment(x.shape, "float32")
        T.clear(total)
        for _ in T.serial(count[0]):
            for i, j in T.Parallel(*x.shape):
                total[i, j] += x[i, j]
        T.copy(total, y)
    return y


def test_a_kernel_that_data_steers_has_a_report():
    x, count = random(3, 4), torch.tensor([3], dtype=torch.int32)
    compiled = directly(repeated, x, count, target=TENSIX)
    assert_same(compiled(x, count), 3 * x, 1e-6)
    assert "timed on tensors of ones" in compiled.report().bottleneck


def test_an_export_has_the_kernel(tmp_path):
    def model(x):
        total = x.exp()
        return *three_results(32)(x, 3, total), total

    directly(model, random(5, 32), target=TENSIX).export(tmp_path)
    assert [each.name.partition("_")[2] for each in (tmp_path / "kernels").iterdir()].count("main") == 1


def test_a_wrong_argument_is_named():
    with pytest.raises(tilelang.CompileError, match="float32"):
        directly(lambda x: scaled(x.half(), 1.0), random(3, 4))
