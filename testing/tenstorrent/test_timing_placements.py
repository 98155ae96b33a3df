"""The cycles of a call on ttnn tensors: where they are, and what rearranges them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.ir.program import Program
from tilelang_backends.tenstorrent.ir.tensors import Distribution, Placement
from tilelang_backends.tenstorrent.report.floor import Floor
from tilelang_backends.tenstorrent.report.stand_ins import StandIns
from tilelang_backends.tenstorrent.report.summary import make_report
from tilelang_backends.tenstorrent.runtime.rehearsal import Rehearsal
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor, stored_as
from tilelang_backends.tenstorrent.timing.model import Timing, assemble

from .. import kernels
from .resident import upload
from .test_real_storage import by_heads

CORES = tuple((x, y) for y in range(8) for x in range(8))
SHAPE, TILES = (2048, 512), (64, 16)


def report_on(kernel, **given):
    program = Program(kernel._lowered)
    described = describe(program, {})
    floor = Floor(program, kernel._executable.kernel, described, {})
    rehearsal = Rehearsal(given, (8, 8)).rehearse(described)
    timing = Timing(assemble(program, rehearsal), described, program.machine, None, rehearsal)
    return make_report(program, described, timing, floor, described["tensors"].keys() - given.keys(), StandIns())


def test_a_tensor_is_read_from_where_it_is():
    func = kernels.elementwise(SHAPE, lambda a, b, *_: a + b, "bfloat16", (32, 512))
    kernel = tilelang.compile(func, target="wormhole", options={"resize_blocks": False})  # a block is a shard

    def placed(*where):
        return report_on(kernel, **{name: StoredTensor(SHAPE, SHAPE, "bfloat16", *where) for name in "ABY"})

    dram, interleaved = placed(), placed(Placement.L1, Distribution(CORES))
    own = placed(Placement.L1_SHARDED, Distribution(CORES, TILES, (1, 16)))
    one_bank = placed(Placement.DRAM_SHARDED, Distribution(((3, 0),), TILES, TILES))
    size = 3 * 2048 * 512 * 2
    assert dram.cycles == kernel.report().cycles
    assert own.cycles < interleaved.cycles < dram.cycles < size / 22.2 < one_bank.cycles
    assert own.cycles < size / 288  # which DRAM could not do
    assert (own.counts["dram_read_bytes"], own.counts["core_to_core_bytes"]) == (0, size)
    assert {row["placement"] for row in own.tables["Tensors"]} == {"l1_sharded"}


def test_shards_are_dealt_to_their_holders_in_turn():
    turns = Distribution(CORES[:3], tiles=(3, 4), shard=(2, 2)).turns()
    assert turns.reshape(3, 4).tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 0, 0]]


@pytest.mark.parametrize(("dtype", "operation"), [("bfloat16", "ttnn.permute"), ("float32", "copy")])
def test_rearrangements_are_listed_and_in_the_cycles(dtype, operation):
    kernel = tilelang.compile(by_heads(dtype), target="wormhole")
    report = report_on(kernel, **{name: StoredTensor((3, 2, 24), (3, 32, 32), dtype) for name in "XY"})
    moves = report.tables["Rearrangements on the device"]
    assert [(move["tensor"], move["operation"], move["when"]) for move in moves] == [
        ("X", operation, "before"),
        ("Y", operation, "before"),
        ("Y", operation, "after launch 0"),
        ("Y", "copy", "after launch 0"),
    ]
    assert report.cycles == pytest.approx(kernel.report().cycles + sum(move["cycles"] for move in moves), abs=3)
    assert max(event.start + event.cycles for event in report.profile.events) > 0.9 * report.cycles
    assert "Rearrangements on the device" in report.to_html()


@pytest.mark.real_stack
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_simulator_runs_the_rearrangements_that_are_listed(ttnn, arch, device, dtype):
    if "TT_LAUNCH_LOG" not in os.environ:
        pytest.skip("TT_LAUNCH_LOG names no log of the simulator's cycles")
    target = {"kind": arch, "grid": [1, 1], "cost_model": "wolfpine"}
    kernel = tilelang.compile(by_heads(dtype), [-1], target=target)
    x, log = upload(device, np.ones((3, 2, 24), dtype)), Path(os.environ["TT_LAUNCH_LOG"])
    report = kernel.report(x)
    ttnn.synchronize_device(device)
    before = len(log.read_text().splitlines())
    kernel(x)
    ttnn.synchronize_device(device)
    simulated = [json.loads(line)["cycles"] for line in log.read_text().splitlines()[before:]]
    assert len(simulated) == len(report.tables["Rearrangements on the device"]) + 1
    assert report.cycles == pytest.approx(sum(simulated), rel=0.25)


@pytest.mark.real_stack
@pytest.mark.parametrize(
    ("layout", "shard", "orientation", "holders"),
    [
        ("HEIGHT_SHARDED", [32, 64], "COL_MAJOR", [(0, 0), (0, 0), (0, 1), (0, 1)]),
        ("WIDTH_SHARDED", [64, 32], "ROW_MAJOR", [(0, 0), (1, 0), (0, 0), (1, 0)]),
        ("BLOCK_SHARDED", [32, 32], "COL_MAJOR", [(0, 0), (0, 1), (1, 0), (1, 1)]),
        ("BLOCK_SHARDED", [32, 64], "ROW_MAJOR", [(0, 0), (0, 0), (0, 1), (0, 1)]),
        (None, [32, 32], "ROW_MAJOR", [(0, 0), (1, 0), (0, 1), (1, 1)]),
    ],
)
def test_the_holder_of_each_page_of_a_sharded_tensor(ttnn, device, layout, shard, orientation, holders):
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 1))])
    order = getattr(ttnn.ShardOrientation, orientation)
    if layout is None:
        config = ttnn.MemoryConfig(ttnn.BufferType.L1, ttnn.NdShardSpec(ttnn.Shape(shard), cores, order))
    else:
        spec = ttnn.ShardSpec(cores, shard, order)
        config = ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, layout), ttnn.BufferType.L1, spec)
    host = ttnn.Tensor(np.zeros((64, 64), "float32"), ttnn.float32).to(ttnn.TILE_LAYOUT)
    stored = stored_as(ttnn.to_device(host, device, memory_config=config))
    assert stored.placement is Placement.L1_SHARDED
    assert [stored.distribution.holders[turn] for turn in stored.distribution.turns()] == holders
