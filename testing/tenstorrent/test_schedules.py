"""The loops are the only truth: any legal schedule gives right code, and one that cannot is refused."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform import schedule
from tilelang.transform.tiled_op import BLOCK

from .. import kernels
from . import printing
from .random_schedules import SUBJECTS, Subject, scheduling_with
from .test_prints import without_prefixes

EVERY_MOVE = {
    "split a subblock loop",
    "split a tile loop",
    "split a reduction loop",
    "reduce within a tile loop",
    "uneven split",
    "fuse",
}
DEFAULT = schedule.apply_schedule
# Two subblocks of 1 by 4 tiles in each of two rows, with two steps along K.
GEMM = Subject(lambda: kernels.gemm(64, 256, 64, (64, 256, 64)), np.matmul)


@pytest.mark.parametrize("name", ["gemm", "softmax", "attention"])
def test_random_schedules_are_right(name):
    moves, sources = zip(*map(SUBJECTS[name].check_at_random, range(8)), strict=True)
    assert set().union(*moves) == EVERY_MOVE
    assert len(set(sources)) == len(sources)


@pytest.mark.parametrize("name", sorted(SUBJECTS.keys() - {"gemm", "softmax", "attention"}))
def test_random_schedules_are_right_for_each_way_to_use_dst(name):
    moves, sources = zip(*map(SUBJECTS[name].check_at_random, range(4)), strict=True)
    assert "reduce within a tile loop" in set().union(*moves)
    assert len(set(sources)) > 2


def gemms_in_order(order, rows=1, columns=4, accumulator_in=None):
    """`order` has I and J for the loops over subblocks, i and j for those over their tiles, and k."""

    def apply_schedule(sch, op, subblock):
        if not op.reduces:
            DEFAULT(sch, op, subblock)
            return
        block = sch.get_sblock(BLOCK)
        i, j, k = sch.get_loops(block)
        loops = dict(zip("IiJjk", [*sch.split(i, [None, rows]), *sch.split(j, [None, columns]), k], strict=True))
        sch.reorder(*(loops[name] for name in order))
        if accumulator_in == "":
            sch.cache_write(block, 0, ACCUMULATOR)
        else:
            schedule.accumulate_in(sch, loops[accumulator_in or order[1]])
        sch.decompose_reduction(block, k)

    return apply_schedule


def fusing_rows_with_depth(sch, op, subblock):
    if not op.reduces:
        DEFAULT(sch, op, subblock)
        return
    block = sch.get_sblock(BLOCK)
    i, j, k = sch.get_loops(block)
    sch.reorder(j, i, k)
    fused = sch.fuse(i, k)
    schedule.accumulate_in(sch, j)
    sch.decompose_reduction(block, fused)


def gemm_section(source):
    """From the first matmul to the release that follows it."""
    return re.search(r"(?s)matmul_(block|tiles)\(.*?tile_regs_release", source).group()


@pytest.mark.parametrize("subblock_sync", [False, True])
@pytest.mark.parametrize(
    ("order", "rows", "columns", "block", "is_in_order"),
    [
        ("IJkij", 1, 4, (4, 1), True),
        ("JIkij", 1, 4, (4, 1), False),
        ("IJkji", 2, 2, (2, 2), False),
        ("IJikj", 2, 2, (2, 1), False),
        ("IJijk", 1, 4, (1, 1), True),
        ("IJjki", 2, 2, None, False),  # the two rows' slots are not adjacent
        ("IJkij", 1, 3, None, False),  # the last subblock of each row is short
    ],
)
def test_one_call_stands_for_a_loop_only_where_that_is_right(order, rows, columns, block, is_in_order, subblock_sync):
    source = GEMM.check(gemms_in_order(order, rows, columns), {"subblock_sync": subblock_sync})
    section = gemm_section(source)
    shapes = re.findall(r"matmul_block\(.*, (\d), (\d), 2\);", section)
    assert [tuple(map(int, shape)) for shape in shapes] == ([block] if block else [])
    assert ("pack_block" in section) == is_in_order
    assert ("cb_reserve_back" in section) == (is_in_order and subblock_sync)


@pytest.mark.parametrize(
    ("apply_schedule", "words"),
    [
        (gemms_in_order("IJkij", 2, 4), "a subblock of 8192 elements exceeds the accumulator's 4096"),
        (gemms_in_order("kIJij", accumulator_in=""), "a subblock of 16384 elements exceeds the accumulator's 4096"),
        (gemms_in_order("IJkij", accumulator_in="k"), "it has 32 drains for 16 tiles"),
        (gemms_in_order("IjkiJ", 1, 4), "it has 40 drains for 16 tiles"),
        (fusing_rows_with_depth, "it has 32 starts for 16 tiles"),
    ],
)
def test_a_schedule_that_dst_cannot_follow_is_refused(apply_schedule, words):
    with pytest.raises(tilelang.CompileError, match=words):
        GEMM.check(apply_schedule, {})


def test_bounds_hold_under_a_condition_that_the_analyzer_cannot_use():
    def apply_schedule(sch, op, subblock):
        block = sch.get_sblock(BLOCK)
        pairs, _ = sch.split(sch.fuse(*sch.get_loops(block)), [None, 2])
        sch.split(pairs, [None, 3])
        sch.cache_write(block, 0, ACCUMULATOR)

    negate = Subject(lambda: kernels.elementwise((64, 128), lambda a, *_: -a, block=(64, 128)), lambda a, _b: -a, 0)
    assert "if (" in negate.check(apply_schedule, {"dst_full_sync_en": True})


def test_a_subblock_must_leave_room_for_temporaries():
    func = kernels.elementwise((32, 128), lambda a, b, *_: a * b, block=(32, 128))
    with (
        scheduling_with(lambda sch, op, _subblock: DEFAULT(sch, op, {"j": 4})),
        pytest.raises(tilelang.CompileError, match="with its temporaries, a subblock of 8 tiles exceeds DST's 4"),
    ):
        tilelang.compile(func, target="wormhole", options={"resize_blocks": False})


def test_a_dump_shows_only_the_slots_of_a_short_subblock(monkeypatch, capsys):
    @T.prim_func
    def negate(X: T.Tensor((32, 96), "float32"), Y: T.Tensor((32, 96), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 96):
                Y[i, j] = -X[i, j]
            print(_dump_dst_registers=True)

    monkeypatch.setenv("TT_METAL_DPRINT_CORES", "0,0")
    with scheduling_with(lambda sch, op, _subblock: DEFAULT(sch, op, {"j": 2})):
        kernel = tilelang.compile(negate, [1], target="wormhole")
    x = np.arange(32 * 96, dtype="f").reshape(32, 96)
    np.testing.assert_array_equal(kernel(x), -x)
    text = without_prefixes(capsys.readouterr().out)
    assert re.findall(r"DST\[(\d)\]", text) == ["0", "1", "0"]
    np.testing.assert_array_equal(np.hstack(printing.numbers_in(text).reshape(3, 32, 32)), -x)


def test_ops_with_one_block_share_a_schedule():
    schedule._shared_loops.cache_clear()
    tilelang.compile(kernels.elementwise((64, 64), lambda a, b, *_: a + b), target="wormhole")
    made = schedule._shared_loops.cache_info().misses
    tilelang.compile(kernels.elementwise((96, 128), lambda a, b, *_: a - b), target="wormhole")
    assert made == schedule._shared_loops.cache_info().misses > 0
