"""Activations stay in L1 where they fit. The simulator refuses a launch whose buffers meet a tensor."""

import pytest
import torch

from tilelang.pytorch import compile
from tilelang.targets.device import OnChip
from tilelang_backends.tenstorrent.ir.tensors import Distribution
from tilelang_backends.tenstorrent.report import timed_memory
from tilelang_backends.tenstorrent.report.shards import as_written

from .support import TENSIX, assert_same, random

FIRST, SECOND = random(64, 128).bfloat16() / 8, random(128, 64).bfloat16() / 8
ROUGH = {"math_fidelity": "LoFi", "fp32_dest_acc_en": False, "math_approx_mode": True, "assume_finite": True}
X = random(2, 70, 64).bfloat16()


@pytest.fixture(autouse=True)
def small_tensors_are_placed(monkeypatch):
    monkeypatch.setattr(timed_memory, "LEAST_PLACED_BYTES", 1)


def block(x):
    y = x.softmax(-1)
    return y + (y @ FIRST).relu() @ SECOND


def homes(compiled):
    return [row["result in"] for row in compiled.report().tables["Layers"]]


def test_activations_are_sharded_and_leave_room_for_exact_forms(monkeypatch):
    compiled, x = compile(block, X, target=TENSIX), X.clone()
    assert homes(compiled) == ["L1, sharded", "L1, sharded", "DRAM"]
    x[1, 3, 5] = torch.nan
    ours, theirs = compiled(x), block(x)
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert_same(ours.nan_to_num(), theirs.nan_to_num(), 0.03)
    monkeypatch.setattr(timed_memory, "LEAST_PLACED_BYTES", 1 << 30)
    assert homes(in_dram := compile(block, X, target=TENSIX)) == ["DRAM"] * 3
    assert compiled.report().cycles < in_dram.report().cycles


def test_a_result_that_gains_an_axis_of_one_is_not_sharded():
    compiled = compile(lambda x: (x @ FIRST).relu() @ SECOND, random(1, 128, 64).bfloat16(), target=TENSIX)
    assert homes(compiled)[0] in ("L1", "DRAM")


def test_what_does_not_fit_stays_in_dram():
    x = random(4, 70, 64).bfloat16()
    compiled = compile(block, x, target=TENSIX | {"l1_bytes": 68 * 1024}, options={"assume_finite": True})
    assert {"DRAM", "L1, sharded"} == set(homes(compiled)[:2])
    assert_same(compiled(x), block(x), 0.03)


def test_an_encoder_layer_keeps_to_columns_of_cores():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(96, 3, 192, 0, "gelu", batch_first=True, norm_first=True)
    layer, x = layer.bfloat16().eval(), random(2, 150, 96).bfloat16()
    compiled = compile(layer, x, target=TENSIX, options=ROUGH)
    dealt = [each.kernel.options["deal_by_columns"] for each in compiled.layers if each.kernel]
    assert len(dealt) == len(compiled.layers) == 7 and all(dealt)
    assert "L1, sharded" in homes(compiled)
    assert_same(compiled(x), layer(x), 0.04)


@pytest.mark.parametrize(
    ("pages", "written", "shape", "shard", "order"),
    [
        ([0, 12, 2, 14], (2, 96, 128), (2, 96, 128), (1, 96, 64), [0, 2, 1, 3]),  # a grid of blocks
        ([0, 12, 2, 14], (2, 96, 128), (2, 96, 320), (1, 96, 160), [0, 2, 1, 3]),  # a reader's operand
        ([0, 2, 4, 6], (640, 64), (640, 64), (32, 64), [0, 1, 2, 3]),  # rows in turn
        ([0, 1, 16, 17], (128, 256), (128, 256), (64, 128), [0, 1, 2, 3]),  # waves along the rows
    ],
)
def test_shards_follow_the_cores_that_write(pages, written, shape, shard, order):
    cores = [(0, 0), (1, 0), (0, 1), (1, 1)]
    expected = OnChip(shard, tuple(cores[each] for each in order))
    assert as_written(dict(zip(cores, pages, strict=True)), written, shape) == expected


@pytest.mark.parametrize(("shard", "rank"), [((1, 1, 12), 1), ((1, 7, 3), 2), ((1, 4, 6), 3), ((2, 1, 12), 2)])
def test_axes_of_shards_merge_as_in_ttnn(shard, rank):
    assert Distribution((), (4, 7, 12), shard).rank == rank
