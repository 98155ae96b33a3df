"""Every level is real IR: it saves, it has a verifier, and tile IR means what the kernel meant."""

import numpy as np
import pytest
import tvm
from tvm import tirx

import tilelang
from tilelang.host.options import effective_options
from tilelang.ir import nodes, scheduled, tile
from tilelang.ir.interpreter import interpret
from tilelang.ir.verify_tile import verify_tile_ir
from tilelang.targets.description import attach, query
from tilelang.targets.resolve import resolve_target
from tilelang.transform.pipeline import TO_TILE_IR

from .. import kernels
from ..compare import assert_close, random_inputs

KERNELS = {
    "gemm": lambda: kernels.gemm(70, 100, 90, dtype="float32"),
    "softmax": lambda: kernels.softmax(40, 44, dtype="float32"),
    "attention": lambda: kernels.flash_attention(1, 2, 70, 32, causal=True, dtype="float32"),
}


def module_of(func, **facts):
    target = resolve_target("tenstorrent")
    options = effective_options(target.backend)
    return attach(tvm.IRModule({"main": func}), {**target.description, **facts}, options)


def lowered(func, last_pass, **facts):
    mod = module_of(func, **facts)
    for step in resolve_target("tenstorrent").backend.pipeline:
        mod = step(mod)
        if step.info.name == last_pass:
            return mod
    raise AssertionError(f"there is no pass {last_pass}")


@pytest.mark.parametrize("name", KERNELS)
def test_each_shared_pass_keeps_the_meaning(name):
    func = KERNELS[name]()
    reference = tilelang.compile(func, [-1], target="reference")
    inputs, mod = random_inputs(reference), module_of(func)
    expected = reference(*inputs)
    for step in TO_TILE_IR:
        mod, found = step(mod), np.zeros_like(expected)
        interpret(mod["main"], {p.name: x for p, x in zip(func.params, [*inputs, found], strict=True)}, {})
        assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("name", KERNELS)
def test_saving_between_passes_changes_nothing(name):
    func, backend = KERNELS[name](), resolve_target("tenstorrent").backend
    mod = module_of(func)
    for step in backend.pipeline:
        mod = tvm.ir.load_json(tvm.ir.save_json(step(mod)))
        assert mod.script()
    assert backend.load(mod, None).source() == tilelang.compile(func, target="tenstorrent").get_kernel_source()


def test_only_what_a_loop_carries_becomes_a_state():
    mod = lowered(KERNELS["attention"](), "VerifyTileIr")
    states = {op.result.name for op in tile.ops_in(mod["main"].body) if isinstance(op, tile.Carry)}
    assert states == {"out", "total", "peak"}


@pytest.mark.parametrize(("capacity", "subblock"), [(4, (1, 4)), (2, (1, 2)), (16, (4, 4))])
def test_the_schedule_follows_the_targets_dst(capacity, subblock):
    mod = lowered(
        kernels.gemm(128, 128, 64, (128, 128, 32)), "VerifyScheduledIr", grid=[1, 1], dst_tiles={"dst_32_bit": capacity}
    )
    assert query(mod, "dst_tiles", "dst_32_bit") == capacity
    buffers = (stmt.buffer for stmt in nodes.find(mod["launch_0"].body, tirx.AllocBuffer))
    shapes = {nodes.static_shape(b)[:2] for b in buffers if nodes.scope_of(b) == scheduled.ACCUMULATOR}
    assert shapes == {subblock}


def test_the_tile_verifier_finds_a_value_that_is_never_written():
    mod = lowered(KERNELS["softmax"](), "VerifyTileIr")
    body = tile.rewrite_ops(mod["main"].body, lambda op: [] if isinstance(op, tile.Reduce) else [op])
    with pytest.raises(tilelang.CompileError, match="peak is read where it has no value"):
        verify_tile_ir(tvm.IRModule({"main": nodes.with_body(mod["main"], body)}))


def test_the_scheduled_verifier_finds_a_subblock_that_is_too_large():
    func = lowered(KERNELS["gemm"](), "VerifyScheduledIr", grid=[1, 1])["launch_0"].with_attr(scheduled.CAPACITY, 1024)
    with pytest.raises(tilelang.CompileError, match="exceeds the accumulator's 1024"):
        scheduled.verify_scheduled_ir(tvm.IRModule({"main": func}))
