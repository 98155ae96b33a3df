"""The library's operations, against torch."""

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops

from ..compare import FLOAT32, SIXTEEN_BIT, TF32

torch = pytest.importorskip("torch")
F = torch.nn.functional

FOUR_CORES = {"kind": "tenstorrent", "grid": [2, 2]}
SMALL_L1 = FOUR_CORES | {"l1_bytes": 120_000}


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_close(found, expected, tolerance):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert (found.double() - expected.double()).abs().max() <= tolerance * expected.double().abs().max()


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "relu", "silu", "gelu"])
def test_unary(name):
    x = random(3, 5, 40).abs() + 0.1 if name in ("log", "sqrt", "rsqrt") else random(3, 5, 40)
    assert_close(getattr(ops, name)(x, target=FOUR_CORES), (getattr(torch, name, None) or getattr(F, name))(x), FLOAT32)


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("add", (70, 200), (70, 200)),
        ("sub", (2, 1, 33, 1), (3, 1, 40)),
        ("mul", (2, 33, 40), (40,)),
        ("div", (50,), ()),
        ("maximum", (), ()),
        ("minimum", (2, 3, 4), (2, 1, 1)),
    ],
)
def test_binary_operations_broadcast(name, left, right):
    a, b = random(*left), random(*right) + 3
    assert_close(getattr(ops, name)(a, b, target=FOUR_CORES), getattr(torch, name)(a, b), FLOAT32)


def test_dtypes_follow_torch():
    whole = torch.arange(-6, 6, dtype=torch.int32).reshape(3, 4)
    for name, a, b in (
        ("add", whole, 2),
        ("mul", whole, 0.5),
        ("div", whole, whole + 7),
        ("add", whole, random(4).half()),
    ):
        assert_close(getattr(ops, name)(a, b, target="reference"), getattr(torch, name)(a, b), FLOAT32)
    with pytest.raises(ValueError, match="out_dtype"):
        ops.elementwise(lambda x: x * 0.5, whole, target="reference")


def test_a_function_is_compiled_once_and_again_when_what_it_reads_changes():
    x = np.ones((4, 8), ml_dtypes.bfloat16)

    def compiled(factor):
        return ops.elementwise.compile(lambda a, b: T.exp(a - b) * factor, x, x, target="tenstorrent")

    assert compiled(2.0).kernel is compiled(2.0).kernel
    assert compiled(2.0)(x, x)[0, 0] == 2 and compiled(3.0)(x, x)[0, 0] == 3
    with pytest.raises(ValueError, match="compiled for tensors of the shapes"):
        compiled(2.0)(x, x.T)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 100), (100, 130)),
        ((2, 3, 40), (40, 50)),
        ((2, 1, 33, 40), (3, 40, 20)),
        ((40,), (2, 40, 5)),
        ((9, 40), (40,)),
    ],
)
def test_matmul(left, right):
    a, b = random(*left), random(*right)
    assert_close(ops.matmul(a, b, target=FOUR_CORES), a @ b, TF32)


@pytest.mark.parametrize(("target", "activation"), [(FOUR_CORES, "gelu"), (SMALL_L1, "silu"), ("cpu", "relu")])
def test_linear(target, activation):
    x, w, b, r = (random(*shape, dtype=torch.bfloat16) for shape in [(2, 50, 200), (96, 200), (96,), (2, 50, 96)])
    expected = getattr(F, activation)(F.linear(x.float(), w.float(), b.float()) + r).bfloat16()
    assert_close(ops.linear(x, w, b, activation, residual=r, target=target), expected, SIXTEEN_BIT)
    assert_close(ops.linear(x, w.T, b, activation, residual=r, transposed=True, target=target), expected, SIXTEEN_BIT)


def test_an_integer_layer_saturates_exactly_on_tinytpu():
    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-9, 10, shape).astype(np.int8) for shape in [(5, 10), (6, 10), (6,)])
    exact = x.astype(np.int32) @ w.T.astype(np.int32)
    found = ops.linear(x, w, b, "relu", out_dtype=np.int8, target="tinytpu")
    np.testing.assert_array_equal(found, np.clip(exact + b, 0, 127))
    np.testing.assert_array_equal(ops.matmul(x, w.T, target="reference"), exact)
    assert exact.max() > 127


ALONG_ROWS = {
    "softmax": lambda module, x, **more: module.softmax(x * 4, -1, **more),
    "log_softmax": lambda module, x, **more: module.log_softmax(x, 1, **more),
    "layer_norm": lambda module, x, **more: module.layer_norm(x + 9, x.shape[-1:], x[0, 0], x[1, 1], **more),
    "rms_norm": lambda module, x, **more: module.rms_norm(x, x.shape[-1:], x[0, 0], **more),
}


@pytest.mark.parametrize("name", ALONG_ROWS)
@pytest.mark.parametrize(
    ("shape", "dtype", "target"),
    [((2, 20, 70), torch.bfloat16, FOUR_CORES), ((2, 170, 170), torch.float32, SMALL_L1)],
    ids=["whole", "looped"],
)
def test_along_rows(name, shape, dtype, target):
    x = random(*shape, dtype=dtype)
    tolerance = FLOAT32 if dtype == torch.float32 else SIXTEEN_BIT
    assert_close(ALONG_ROWS[name](ops, x, target=target), ALONG_ROWS[name](F, x), tolerance)


@pytest.mark.parametrize(
    ("name", "dim", "keepdim"),
    [("sum", -1, True), ("sum", (0, 1, 2), False), ("mean", 1, False), ("amax", (1, 2), True), ("amin", 0, False)],
)
def test_reductions(name, dim, keepdim):
    x = random(3, 20, 35) - (9 if name == "amax" else -9)
    assert_close(getattr(ops, name)(x, dim, keepdim, target=SMALL_L1), getattr(torch, name)(x, dim, keepdim), FLOAT32)


@pytest.mark.parametrize(
    ("layout", "queries", "keys", "is_causal", "target"),
    [
        ("BHSD", 64, 64, True, FOUR_CORES),
        ("BSHD", 40, 70, False, FOUR_CORES),
        ("BHSD", 100, 100, True, FOUR_CORES | {"l1_bytes": 200_000}),
        ("BSHD", 70, 40, True, "cpu"),
    ],
)
def test_flash_attention_with_grouped_queries(layout, queries, keys, is_causal, target):
    q, k, v = (
        random(*shape, dtype=torch.float16) for shape in [(1, 4, queries, 32), (1, 2, keys, 32), (1, 2, keys, 16)]
    )
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)
    laid = (lambda x: x.transpose(1, 2)) if layout == "BSHD" else (lambda x: x)
    found = ops.flash_attention(laid(q), laid(k), laid(v), is_causal=is_causal, layout=layout, target=target)
    assert_close(laid(found), expected, SIXTEEN_BIT)


def test_masks_and_lengths_hide_keys_and_a_row_that_sees_none_is_zero():
    q, k, v = random(3, 1, 20, 16), random(3, 1, 45, 16), random(3, 1, 45, 24)
    lengths = torch.tensor([45, 7, 0], dtype=torch.int32)
    seen = (torch.arange(45) < lengths[:, None])[:, None, None]
    expected = F.scaled_dot_product_attention(q, k, v, seen)
    added = torch.where(seen, 0.0, -torch.inf)
    for keywords in {"key_lengths": lengths}, {"attn_mask": seen}, {"attn_mask": added}:
        assert_close(ops.flash_attention(q, k, v, target=FOUR_CORES, **keywords), expected, 2 * TF32)  # two products


def test_every_core_gets_a_block_and_any_size_fits():
    big = np.broadcast_to(ml_dtypes.bfloat16(0), (2048, 32768))
    for compiled in (
        ops.softmax.compile(big, target="wormhole"),
        ops.matmul.compile(big[:256, :64], big[:64, :256], target="wormhole"),
    ):
        assert compiled.report().counts["cores"] == 64


def test_blocks_are_planned_for_the_budget_that_the_options_leave():
    a = np.broadcast_to(ml_dtypes.bfloat16(0), (1024, 1024))
    by_option = ops.matmul.compile(a, a, target=FOUR_CORES, options={"l1_budget": SMALL_L1["l1_bytes"]})
    by_target, usual = (ops.matmul.compile(a, a, target=target) for target in (SMALL_L1, FOUR_CORES))
    assert by_option.kernel.get_kernel_source() == by_target.kernel.get_kernel_source()
    assert by_option.kernel.get_kernel_source() != usual.kernel.get_kernel_source()


def test_a_tensor_with_no_elements():
    assert ops.linear(torch.zeros(0, 8), torch.zeros(4, 8), target="reference").shape == (0, 4)
    assert ops.sum(torch.zeros(3, 0), 1, target="reference").tolist() == [0, 0, 0]


X = np.zeros((4, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.matmul(X, X), ValueError, "matmul: cannot multiply rows of 8 by columns of 4"),
        (lambda: ops.matmul(X, X.T.astype(np.float16)), ValueError, "one dtype"),
        (lambda: ops.add(X, X.T), ValueError, "do not broadcast"),
        (lambda: ops.add(X, "1"), TypeError, "must be a tensor, not str"),
        (lambda: ops.linear(X, X, X), ValueError, r"bias has shape \(4, 8\)"),
        (lambda: ops.linear(X, X, activation="gleu"), ValueError, "did you mean 'gelu'"),
        (lambda: ops.softmax(X, 2), ValueError, "has no dim 2"),
        (lambda: ops.layer_norm(X, X[0]), TypeError, "normalized_shape"),
        (lambda: ops.sum(X[None], (0, 2)), ValueError, "next to each other"),
        (lambda: ops.flash_attention(X, X, X), ValueError, "four axes"),
        (lambda: ops.exp(X, target="tinytpu"), tilelang.CompileError, "TinyTPU"),
        (lambda: ops.exp(X, target="wormhole", options={"fidelity": 1}), tilelang.CompileError, "no option"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
