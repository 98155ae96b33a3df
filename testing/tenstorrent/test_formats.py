"""Narrow dtypes travel at their own width. test_real_formats.py runs some of these on the real stack."""

import json

import numpy as np
import pytest

import tilelang
import tilelang.language as T
import tilelang.ops
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.numerics import round_to_block_float
from tilelang_backends.tenstorrent.runtime.rehearsal import Rehearsal
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor

from .. import kernels
from ..compare import SIXTEEN_BIT, TF32, assert_agrees, assert_close, random_inputs
from .move_kernels import moves
from .resident import has_run_exact_form
from .test_bits import FAST, any_bits, assert_same_bits


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [1, 1]}, "execution_backend": "sim"}


def storage(kernel):
    launches = kernel._executable._forms.fast.program.launches
    return {view.tensor: str(view.format) for launch in launches for view in launch.tensors.values()}


def cast(source, result, shape=(32, 64)):
    @T.prim_func
    def main(X: T.Tensor(shape, source), Y: T.Tensor(shape, result)):
        with T.Kernel(1):
            for i, j in T.Parallel(*shape):
                Y[i, j] = X[i, j]

    return main


@pytest.mark.parametrize("is_finite", [False, True])
def test_float16_is_decoded_exactly(where, is_finite):
    x = any_bits((32, 64), "float16")
    x = np.nan_to_num(x) if is_finite else x
    kernel = tilelang.compile(cast("float16", "float32"), [1], **where)
    assert storage(kernel)["X"] == "float16"
    with np.errstate(invalid="ignore"):
        assert_same_bits(kernel(x), x.astype("float32"))


@pytest.mark.parametrize("options", [{}, FAST], ids=["default", "assume_finite"])
def test_float16_results_are_rounded_to_even(where, options):
    """Among them are ties, their neighbours, subnormals and overflows."""
    rng, codes = np.random.default_rng(0), any_bits((32, 64), "float16")
    codes = np.nan_to_num(codes, posinf=65504, neginf=-65504)
    with np.errstate(over="ignore"):
        step = np.minimum(np.abs(np.spacing(codes)), 32).astype("float32")
        x = codes + step * rng.choice(np.float32([0, 0.5, -0.5, 0.499, 0.501, 0.25]), codes.shape)
        x[0, :6] = np.inf, -np.inf, 1e-30, -1e30, 65519, np.inf if options else np.nan
        expected = x.astype("float16")
    kernel = tilelang.compile(cast("float32", "float16"), [1], options=options, **where)
    assert storage(kernel)["Y"] == "float16"
    assert_same_bits(kernel(x), expected)


def test_the_fpu_reads_float16_factors_as_they_are(where):
    kernel = assert_agrees(kernels.gemm(40, 32, 70, (64, 32, 32), "float16"), TF32, **where)
    assert set(storage(kernel).values()) == {"float16"}
    assert "sfpi::addexp" not in kernel.get_kernel_source()  # as each decoder has


@pytest.mark.parametrize("part", [np.s_[:], np.s_[3], np.s_[:, 3]], ids=["all", "row", "column"])
def test_subnormal_factors_count(where, part):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 32, 32))
    a[part] *= 3e-5
    b[:3] = b[4:] = 0
    a, b = a.astype("float16"), (b * 1000).astype("float16")
    kernel = tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), [2], **where)
    found, expected = kernel(a, b), (a.astype("d") @ b.astype("d")).astype("float16")
    assert_close(found[3], expected[3], TF32)
    assert not has_run_exact_form(kernel)


def test_a_tile_of_subnormals_counts(where):
    """Each row and each column has large numbers too, which the kernel never reads."""

    @T.prim_func
    def corner(A: T.Tensor((64, 64), "float16"), B: T.Tensor((32, 32), "float16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A[0, 0], a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a = np.ones((64, 64), "float16")
    a[:32, :32] = 2.0**-20
    assert_agrees(corner, 0, [a, np.ones((32, 32), "float16")], **where)


def test_a_folded_tensor_is_scanned_as_it_lies():
    @T.prim_func
    def powers(X: T.Tensor((8192,), "float16"), Y: T.Tensor((8192,), "float16")):
        with T.Kernel(32) as bx:
            for i in T.Parallel(256):
                Y[bx * 256 + i] = T.exp(X[bx * 256 + i])

    kernel = assert_agrees(powers, TF32, target={"kind": "wormhole", "grid": [2, 1]})
    assert kernel._executable._forms.fast.has_flushed and kernel.report().counts["dram_read_bytes"] == 2 * 8192


def test_an_infinite_factor_stays_infinite(where):
    a, b = np.full((2, 32, 32), 2.0**-10, "float16")
    a[1, 2], a[5, 5] = np.inf, np.nan
    assert_agrees(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), TF32, [a, b], **where)


def test_a_float16_gemm_moves_the_bytes_of_a_bfloat16_one():
    half, brain = (
        tilelang.compile(kernels.gemm(256, 256, 256, dtype=dtype), [2], target="wormhole").report()
        for dtype in ("float16", "bfloat16")
    )
    for name in ("dram_read_bytes", "dram_write_bytes"):
        assert half.counts[name] == brain.counts[name]
    assert not any("widen" in step for step in half.host_work)


@pytest.mark.parametrize(
    "func",
    [
        kernels.softmax(40, 70, dtype="float16"),
        kernels.rms_norm(40, 70, dtype="float16"),
        kernels.flash_attention(1, 1, 64, 32),
    ],
    ids=["softmax", "rms_norm", "attention"],
)
def test_whole_kernels_in_float16(where, func):
    formats = storage(assert_agrees(func, SIXTEEN_BIT / 4, **where))
    assert formats.pop("W", "float32") == "float32"  # both blocks would decode these weights
    assert set(formats.values()) == {"float16"}


def test_an_export_has_the_wide_form(tmp_path):
    tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32), "float16"), [2], target="wormhole").export(tmp_path)
    program = json.loads((tmp_path / "program.json").read_text())
    assert [form["tensors"]["A"]["storage"] for form in (program, program["wide"])] == ["float16", "float32"]
    assert (tmp_path / program["wide"]["launches"][0]["kernels"]["compute"]["file"]).exists()


BYTES = ["int8", "uint8", "float8_e4m3fn", "float8_e5m2"]


def every_byte(dtype, shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).astype("uint8").reshape(shape).view(dtype)


@pytest.mark.parametrize("dtype", BYTES)
def test_bytes_are_read_every_way_and_written_back(where, dtype):
    x = every_byte(dtype, (32, 64))
    kernel = tilelang.compile(moves(dtype), [1], options=FAST, **where)
    assert set(storage(kernel).values()) == {dtype}
    expected = tilelang.compile(moves(dtype), [1], target="reference")(x)
    with np.errstate(invalid="ignore"):
        assert_same_bits(kernel(x), expected)


@pytest.mark.parametrize("options", [{}, FAST], ids=["default", "assume_finite"])
def test_a_float8_nan_keeps_its_payload(where, options):
    x = every_byte("float8_e5m2", (32, 64))
    found = tilelang.compile(cast("float8_e5m2", "float8_e5m2"), [1], options=options, **where)(x)
    np.testing.assert_array_equal(found.view("uint8"), x.view("uint8"))


@pytest.mark.parametrize("dtype", BYTES[2:])
def test_float8_results_are_rounded_to_even(where, dtype):
    """Each number, the tie above it, and that tie's neighbours."""
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = np.arange(128, dtype="uint8").view(dtype).astype("float32")
        sizes = sizes[np.isfinite(sizes)]
        ties = (sizes + np.append(sizes[1:], 2 * sizes[-1] - sizes[-2])) / 2
        x = np.concatenate([sizes, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan, 1e30]])
        x = np.resize(np.concatenate([x, -x]), (20, 70)).astype("float32")
        kernel = tilelang.compile(cast("float32", dtype, x.shape), [1], **where)
        assert storage(kernel)["Y"] == dtype
        assert_same_bits(kernel(x), x.astype(dtype))


def quantised_gemv(M, N, K, dtype, block_N=32, block_K=64):
    @T.prim_func
    def gemv(
        X: T.Tensor((M, K), "bfloat16"),
        W: T.Tensor((N, K), dtype),
        Scale: T.Tensor((N,), "bfloat16"),
        Y: T.Tensor((M, N), "bfloat16"),
    ):
        with T.Kernel(T.ceildiv(N, block_N)) as bx:
            x, stored = T.alloc_shared((M, block_K), "bfloat16"), T.alloc_shared((block_N, block_K), dtype)
            w, y = T.alloc_fragment((block_N, block_K), "bfloat16"), T.alloc_fragment((M, block_N), "float32")
            T.clear(y)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(X[0, k * block_K], x)
                T.copy(W[bx * block_N, k * block_K], stored)
                T.copy(stored, w)
                T.gemm(x, w, y, transpose_B=True)
            for i, j in T.Parallel(M, block_N):
                Y[i, bx * block_N + j] = y[i, j] * Scale[bx * block_N + j]

    return gemv


@pytest.mark.parametrize("dtype", BYTES)
def test_weights_of_one_byte_with_ragged_edges(where, dtype):
    rng, w = np.random.default_rng(0), every_byte(dtype, (20, 75))
    w[~np.isfinite(w.astype("float32"))] = 0
    inputs = [rng.uniform(-1, 1, (8, 75)).astype("bfloat16"), w, rng.uniform(-1, 1, 20).astype("bfloat16")]
    kernel = assert_agrees(quantised_gemv(8, 20, 75, dtype), SIXTEEN_BIT / 2, inputs, **where)
    assert storage(kernel)["W"] == dtype and not has_run_exact_form(kernel)


def test_bytes_that_are_not_stored_to_stay(where):
    @T.prim_func
    def main(X: T.Tensor((32, 40), "int32"), Y: T.Tensor((70, 40), "int8")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 40):
                Y[32 + i, j] = X[i, j] * 2

    inputs = [np.arange(-640, 640, dtype="int32").reshape(32, 40), every_byte("int8", (70, 40))]
    assert storage(assert_agrees(main, 0, inputs, (), **where))["Y"] == "int8"


BLOCK_KERNELS = {
    "ragged": (lambda: kernels.gemm(32, 40, 43, (32, 64, 32)), "B"),
    "transposed": (lambda: kernels.gemm(32, 32, 64, (32, 32, 32), "float16", True, True), "A B"),
    "attention": (lambda: kernels.flash_attention(1, 1, 40, 32, dtype="bfloat16"), "Q K V"),
    "norm": (lambda: kernels.rms_norm(32, 40), "X W"),
    "moves": (lambda: moves("bfloat16"), "X"),
}


@pytest.mark.parametrize("format", [Format.BFLOAT8, Format.BFLOAT4], ids=str)
@pytest.mark.parametrize("name", BLOCK_KERNELS)
def test_block_floats_are_any_operand(where, name, format):
    """Whichever way its tiles lie, the format holds these numbers, so nothing is lost."""
    build, names = BLOCK_KERNELS[name]
    option, top = ("bfloat8_weights", 127) if format is Format.BFLOAT8 else ("bfloat4_weights", 7)
    reference = tilelang.compile(build(), [-1], target="reference")
    inputs = [(np.rint(x.astype("f") * top) / (top + 1)).astype(x.dtype) for x in random_inputs(reference)]
    kernel = assert_agrees(build(), SIXTEEN_BIT, inputs, options={option: names}, **where)
    assert {tensor for tensor, own in storage(kernel).items() if own == format} == set(names.split())


def test_bfloat4_keeps_three_bits(where):
    b = np.random.default_rng(0).normal(size=(32, 32)).astype("bfloat16")
    kernel = tilelang.compile(kernels.gemm(32, 32, 32), [2], options="--ttl-bfloat4-weights B", **where)
    found = kernel(np.eye(32, dtype="bfloat16"), b).astype("f")
    np.testing.assert_array_equal(found, round_to_block_float(b.astype("f"), Format.BFLOAT4))
    assert len(np.unique(np.abs(found[0, :16]))) <= 8 and np.abs(found - b).max() <= np.abs(b).max() / 7


def test_a_library_operation_takes_the_names_of_its_arguments():
    x, weight = np.eye(32, dtype="bfloat16"), np.random.default_rng(0).normal(size=(32, 32)).astype("bfloat16")
    found = tilelang.ops.linear(x, weight, transposed=True, target="wormhole", options={"bfloat4_weights": "weight"})
    np.testing.assert_array_equal(found.astype("f"), round_to_block_float(weight.astype("f"), Format.BFLOAT4))
    with pytest.raises(tilelang.CompileError, match=r"(?s)'weights', which is no tensor.*'weight'"):
        tilelang.ops.linear(x, weight, target="wormhole", options={"bfloat4_weights": "weights"})


def test_a_tensor_has_one_format():
    with pytest.raises(tilelang.CompileError, match="bfloat8_weights and bfloat4_weights both name B"):
        options = {"bfloat8_weights": "A, B", "bfloat4_weights": "B"}
        tilelang.compile(kernels.gemm(32, 32, 32), target="wormhole", options=options)


def integer_gemm(K, dtype, a_of=lambda a: a, b_of=lambda b: b, block_K=64):
    @T.prim_func
    def main(A: T.Tensor((32, K), dtype), B: T.Tensor((K, 32), dtype), C: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, block_K), dtype), T.alloc_shared((block_K, 32), dtype)
            c = T.alloc_fragment((32, 32), "int32")
            T.fill(c, 2**30 + 1)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                for i, j in T.Parallel(32, block_K):
                    a[i, j] = a_of(A[i, k * block_K + j])
                for i, j in T.Parallel(block_K, 32):
                    b[i, j] = b_of(B[k * block_K + i, j])
                T.gemm(a, b, c)
            T.copy(c, C)

    return main


@pytest.mark.parametrize(
    ("dtype", "changes", "fidelity", "gemms"),
    [
        ("int8", {}, "LoFi", 2),
        ("uint8", {}, None, 2),
        ("int8", {"a_of": lambda a: a >> 4}, None, 1),
        ("uint8", {"b_of": lambda b: b >> 4}, None, 1),
        ("int8", {"a_of": lambda a: a & 15}, "LoFi", 2),
        ("int8", {"b_of": lambda b: b >> 3}, None, 2),
    ],
    ids=["int8", "uint8", "int4_by_int8", "uint8_by_int4", "one_pass", "int5"],
)
def test_an_integer_gemm_takes_the_digits_that_its_factors_have(where, dtype, changes, fidelity, gemms):
    a, b = every_byte(dtype, (32, 128)), every_byte(dtype, (128, 32))
    a[0, ::2] = b[::2, 0] = a[1] = b[:, 1] = -128 if dtype == "int8" else 255
    options = {"math_fidelity": fidelity, "block_matmul": False}
    kernel = assert_agrees(integer_gemm(128, dtype, **changes), 0, [a, b], options=options, **where)
    assert kernel.report().counts["matmul_tiles"] == 4 * gemms and not has_run_exact_form(kernel)


@pytest.mark.parametrize("K", [8704, 8960])
def test_the_longest_sums_of_integers_are_exact(K):
    """The first is nearly the most that float32 adds up, and the second is too long for it."""
    a, b = np.full((32, K), -128, "int8"), np.full((K, 32), 127, "int8")
    a[:, 0] = 1
    assert_agrees(integer_gemm(K, "int8", block_K=256), 0, [a, b], target={"kind": "wormhole", "grid": [1, 1]})


def test_precomputed_digits_need_no_guard():
    kernel = tilelang.compile(kernels.gemm(2048, 2048, 2048, dtype="int8", accum="int32"), [2], target="wormhole")
    program = kernel._executable._forms.fast.program
    assert program.type.temporaries and not program.has_guards


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_a_gemv_on_bytes_reads_half_as_much(dtype):
    narrow, wide = (
        tilelang.compile(quantised_gemv(32, 8192, 1024, each, 128, 128), [3], target="wormhole").report()
        for each in (dtype, "bfloat16")
    )
    assert narrow.counts["dram_read_bytes"] < 0.55 * wide.counts["dram_read_bytes"]


@pytest.mark.parametrize(("held", "page_bytes"), [("int8", 1024), ("int32", 4096)])
def test_a_ttnn_tensor_of_bytes_is_not_copied(held, page_bytes):
    kernel = tilelang.compile(quantised_gemv(32, 32, 64, "int8"), [3], target="wormhole")
    dtypes = {"X": ((32, 64), "bfloat16"), "W": ((32, 64), held), "Scale": ((32,), "bfloat16")}
    tensors = {name: StoredTensor(shape, (32, shape[-1]), dtype) for name, (shape, dtype) in dtypes.items()}
    (form, *_), call = kernel._executable.call_on_device(tensors, tensors)
    assert not Rehearsal(tensors, (8, 8)).rehearse(call).moves
    assert form.program.launches[0].tensors["W"].format.page_bytes(32) == page_bytes


UNPACKINGS = [
    lambda x: x & 15,
    lambda x: x >> 4,
    lambda x: (x >> 2) & 3,
    lambda x: T.reinterpret((x << 4).astype("uint8"), "int8") >> T.int8(4),
    lambda x: (x.astype("int32") << 3 ^ 1024) >> 5 & 63,
    lambda x: (x.astype("int32") << 28 >> 26) & 60,
    lambda x: (x ^ 8) & 7,
]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_fields_of_bytes(where, dtype):
    @T.prim_func
    def main(X: T.Tensor((32, 32), dtype), Y: T.Tensor((len(UNPACKINGS), 32, 32), "float32")):
        with T.Kernel(1):
            for n, unpack in enumerate(UNPACKINGS):
                for i, j in T.Parallel(32, 32):
                    Y[n, i, j] = unpack(X[i, j])

    source = assert_agrees(main, 0, [every_byte(dtype, (32, 32))], **where).get_kernel_source()
    assert dtype == "int8" or all(step in source for step in ("(x0) << 15", "(t0) >> 30", "= -t0;"))


@pytest.mark.parametrize("addend", [0, 2], ids=["a factor", "a third tensor"])
def test_a_gemm_of_float16_adds_to_float16(addend):
    half = T.Tensor((32, 32), "float16")

    @T.prim_func
    def main(A: half, B: half, C: half, Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, b, c = (T.alloc_shared((32, 32), "float16") for _ in range(3))
            total = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(C, c)
            T.copy((a, b, c)[addend], total)
            T.gemm(a, b, total)
            T.copy(total, Y)

    assert_agrees(main, 2e-3)
