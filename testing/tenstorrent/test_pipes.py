"""Operands that cores share: multicast, waves, and what stays in L1."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.simulator.launch import SEED

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_agrees, assert_close, random_inputs

TILE = 2048  # bytes, in bfloat16
ONE_TILE = (32, 32, 32)


def cores(width, height, **facts):
    return {"kind": "tenstorrent", "grid": [width, height], **facts}


def streaming(width, height):
    """A target with too little L1 for a panel to stay."""
    return cores(width, height, l1_bytes=26_000)


def checked(func, target, tolerance=SIXTEEN_BIT, inputs=None, **options):
    """The counts of a kernel that agrees with the reference."""
    kernel, reference = (
        tilelang.compile(func, [-1], target=t, options=o) for t, o in ((target, options), ("reference", None))
    )
    inputs = inputs or random_inputs(reference)
    assert_close(kernel(*inputs), reference(*inputs), tolerance)
    return kernel.report(*inputs).counts


def test_a_gemm_in_one_wave_reads_each_operand_once():
    func = kernels.gemm(128, 128, 96, ONE_TILE)
    assert checked(func, cores(4, 4))["dram_read_bytes"] == 2 * 4 * 3 * TILE
    without = checked(func, cores(4, 4), multicast=False)
    assert without["dram_read_bytes"] == 16 * 2 * 3 * TILE and "noc_async_write_multicast" not in without


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize(
    ("blocks", "target"),
    [
        ((7, 5), streaming(4, 3)),
        ((7, 5), cores(4, 3)),
        ((8, 7), cores(4, 2)),
        ((4, 1), cores(1, 4)),
        ((1, 12), cores(3, 2)),
        ((2, 6), cores(3, 1)),
    ],
)
def test_waves_agree_under_shuffled_schedules(blocks, target, stages, monkeypatch):
    func = kernels.gemm(32 * blocks[1], 32 * blocks[0], 96, ONE_TILE, stages=stages)
    kernel, reference = (tilelang.compile(func, [-1], target=t) for t in (target, "reference"))
    inputs = random_inputs(reference)
    result = kernel(*inputs)
    assert_close(result, reference(*inputs), SIXTEEN_BIT)
    assert kernel.report().counts["noc_async_write_multicast"] > 0
    for seed in range(2):
        monkeypatch.setenv(SEED, str(seed))
        np.testing.assert_array_equal(kernel(*inputs), result)


@pytest.mark.parametrize("size", [256, 300])
def test_a_writer_that_loads_stores_one_block_late(size, monkeypatch):
    func = kernels.gemm(size, size, 1024, (64, 64, 64))
    monkeypatch.setenv(SEED, "0")
    kernel = assert_agrees(func, SIXTEEN_BIT, target=cores(2, 2, l1_bytes=120_000))
    assert "if (store_0 == 1)" in kernel.get_kernel_source()


def test_a_late_store_that_goes_tile_by_tile_finds_its_own_block():
    func = kernels.gemm(256, 256, 2048, (64, 128, 64))
    target, options = cores(2, 2, dram_links=2), {"resize_blocks": False}
    source = assert_agrees(func, SIXTEEN_BIT, target=target, options=options).get_kernel_source()
    assert "if (store_0 == 1)" in source and re.search(r"cb_wait_front\(cb_C, .* \+ 1\)", source)


def test_ragged_edges_are_masked_before_they_are_sent():
    assert checked(kernels.gemm(100, 120, 70, (64, 64, 32)), cores(2, 2))["noc_async_write_multicast"] > 0


def test_the_report_says_what_is_shared():
    func = kernels.gemm(64, 384, 64, ONE_TILE)
    tables = tilelang.compile(func, target=cores(4, 2), options={"resize_blocks": False}).report().tables
    assert [(row["cores"], row["team"], row["tile atomics"]) for row in tables["Cores"]] == [(8, "4x2", "none")]
    rows = {row["buffer"]: (row["multicast"], row["stays in L1"]) for row in tables["Shared operands"]}
    assert rows == {"A_shared": ("along rows of 4", "2 tiles"), "B_shared": ("along columns of 2", "no")}


def test_panels_stay_in_l1():
    func = kernels.gemm(96, 128, 128, ONE_TILE)
    assert checked(func, cores(1, 1))["dram_read_bytes"] == (3 + 4) * 4 * TILE
    assert checked(func, cores(1, 1, l1_bytes=14_000))["dram_read_bytes"] == 12 * 2 * 4 * TILE


def test_weights_are_read_once_by_a_core():
    assert checked(kernels.rms_norm(256, 64), cores(1, 1))["dram_read_bytes"] == (16 + 2) * TILE


def batched_gemm(batch, rows, columns, depth=64):
    """The grid has one axis, which the kernel takes apart itself."""
    down, across = rows // 32, columns // 32

    @T.prim_func
    def products(
        A: T.Tensor((batch, rows, depth), "bfloat16"),
        B: T.Tensor((batch, depth, columns), "bfloat16"),
        C: T.Tensor((batch, rows, columns), "bfloat16"),
    ):
        with T.Kernel(batch * down * across) as block:
            n, y, x = block // (down * across), block // across % down, block % across
            a, b = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
            c = T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            for k in T.Pipelined(depth // 32, num_stages=2):
                T.copy(A[n, y * 32, k * 32], a)
                T.copy(B[n, k * 32, x * 32], b)
                T.gemm(a, b, c)
            T.copy(c, C[n, y * 32, x * 32])

    return products


def test_small_products_each_get_a_subgrid():
    counts = checked(batched_gemm(4, 64, 64), cores(4, 4))
    assert counts["cores"] == 16 and counts["dram_read_bytes"] == 4 * 2 * 4 * TILE


def prefix_sums(heads, group, blocks):
    """Like causal attention with grouped queries: the trip count is the block's, and a group of heads shares K."""

    @T.prim_func
    def causal(
        Q: T.Tensor((heads, blocks * 32, 32), "float32"),
        K: T.Tensor((heads // group, blocks * 32, 32), "float32"),
        Y: T.Tensor((heads, blocks * 32, 32), "float32"),
    ):
        with T.Kernel(blocks, heads) as (bx, head):
            total = T.alloc_fragment((32, 32), "float32")
            T.copy(Q[head, bx * 32, 0], total)
            for k in T.Pipelined(bx + 1, num_stages=2):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += K[head // group, k * 32 + i, j]
            T.copy(total, Y[head, bx * 32, 0])

    return causal


def test_only_blocks_with_the_same_trip_count_share():
    counts = checked(prefix_sums(4, 2, 3), cores(2, 2), FLOAT32)
    assert counts["dram_read_bytes"] == (4 * 3 + 2 * (1 + 2 + 3)) * 2 * TILE


def test_dynamic_shapes_multicast_with_one_compilation():
    func = kernels.gemm(T.dynamic("m"), T.dynamic("n"), T.dynamic("k"), ONE_TILE)
    kernel, rng = tilelang.compile(func, [-1], target=cores(3, 2)), np.random.default_rng(0)
    for m, n, k in ((64, 96, 64), (20, 30, 40), (150, 130, 33), (0, 32, 32), (32, 32, 0)):
        a, b = (rng.uniform(-1, 1, shape).astype("bfloat16") for shape in ((m, k), (k, n)))
        assert_close(kernel(a, b), (a.astype("f") @ b.astype("f")).astype("bfloat16"), SIXTEEN_BIT)
    a, b = np.ones((64, 64), "bfloat16"), np.ones((64, 96), "bfloat16")
    assert kernel.report(a, b).counts["dram_read_bytes"] == (4 + 6) * TILE


def test_operands_beyond_the_semaphores_are_read_by_each_core():
    func, target = kernels.gemm(64, 64, 64, ONE_TILE), cores(2, 2, semaphores=2)
    assert checked(func, target)["dram_read_bytes"] == (4 + 8) * TILE
    assert checked(func, target, pipe_global_semaphores_only=True)["dram_read_bytes"] == (4 + 4) * TILE


@pytest.mark.parametrize(
    "option",
    [
        {"multicast": False},
        {"pipe_batch_tiles": 1},
        {"pipe_batch_tiles": 3},
        {"pipe_computed_addresses": False},
        {"pipe_capacity_sync": False},
        {"pipe_global_semaphores_only": True},
        {"dynamic_noc": True},
        {"specialize_cores": True},
    ],
    ids=str,
)
def test_an_option_changes_the_code_and_not_the_answer(option, monkeypatch):
    func = kernels.gemm(128, 320, 192, (64, 64, 64))
    plain, changed = (tilelang.compile(func, [-1], target=cores(3, 2), options=given) for given in ({}, option))
    inputs = random_inputs(plain)
    assert changed.get_kernel_source() != plain.get_kernel_source()
    expected = plain(*inputs)
    monkeypatch.setenv(SEED, "1")
    np.testing.assert_array_equal(changed(*inputs), expected)


def test_cores_with_the_same_code_share_a_kernel(tmp_path):
    func = kernels.gemm(256, 256, 64, ONE_TILE)
    tilelang.compile(func, [-1], target=cores(8, 8), options="--ttl-specialize-cores").export(tmp_path)
    files = {path.name: path.read_text() for path in tmp_path.glob("*.cpp")}
    assert sorted(files) == ["compute.cpp", "reader_0.cpp", "reader_1.cpp", "writer_0.cpp", "writer_1.cpp"]
    assert "noc_async_read_page" in files["reader_0.cpp"] and "noc_async_read_page" not in files["reader_1.cpp"]


def test_a_seed_must_be_a_number(monkeypatch):
    monkeypatch.setenv(SEED, "often")
    with pytest.raises(ValueError, match=f"{SEED} must be a whole number"):
        assert_agrees(kernels.gemm(32, 32, 32), SIXTEEN_BIT, target="tenstorrent")
