"""A tensor of one long axis is folded into full tiles."""

import json
import random

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor

from ..fuzz.trials import judge, trial
from .fold_kernels import BLOCK, SPELLINGS, by_elements, inputs_of
from .resident import guard_every_tensor

TARGET, N = {"kind": "wormhole", "grid": [2, 2]}, 64 * BLOCK - 5


def check(spelling, n=N, dtype="float32", **how):
    func, twin = spelling(n, dtype)
    kernel = tilelang.compile(func, [-1], **({"target": TARGET} | how))
    inputs = inputs_of(kernel, N)
    np.testing.assert_array_equal(kernel(*inputs), twin(*inputs))
    return kernel, inputs


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_right_and_moves_little_padding(spelling):
    kernel, (x, _) = check(spelling)
    assert kernel.report().counts["dram_read_bytes"] < 1.1 * 2 * x.nbytes


def test_a_dynamic_length():
    kernel, _ = check(by_elements, T.dynamic("n"))
    for n in (0, 1, BLOCK + 1):
        x, y = inputs_of(kernel, n)
        np.testing.assert_array_equal(kernel(x, y), x + y)


def test_the_library_folds_and_the_exact_form_keeps_nan():
    x = np.arange(N).astype("bfloat16")
    add = ops.add.compile(x, x, target=TARGET)
    assert add.report().counts["dram_write_bytes"] < 1.1 * x.nbytes
    assert {row["tiled axes"][3:] for row in add.report().tables["Tensors"]} == {"folded into rows of 256"}
    for _ in range(2):
        np.testing.assert_array_equal(add(x, x).astype("f"), (x + x).astype("f"))
        x[-1] = np.nan


@pytest.mark.parametrize(("n", "most_padding"), [(N, 32), (N - 11, 1)])
def test_ttnn_tensors_stay_as_they_are_and_whole_faces_move_without_their_padding(n, most_padding):
    kernel = tilelang.compile(by_elements(n, "bfloat16")[0], [-1], target=TARGET)
    timing = kernel._executable.timing_on_device({name: StoredTensor((n,), (32, N + 5), "bfloat16") for name in "XY"})
    assert timing.moves == []
    assert timing.traffic()["dram_read_bytes"] < 1.1 * most_padding * 2 * 2 * n


def test_the_form_for_ttnn_tensors_finds_zeros_past_the_end():
    n = 33 * BLOCK - 48

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), Sums: T.Tensor((33,), "int32")):
        with T.Kernel(33) as b:
            x, total = T.alloc_fragment(BLOCK, "int32"), T.alloc_fragment(1, "int32")
            T.copy(X[b * BLOCK], x)
            T.reduce_sum(x, total, dim=0)
            Sums[b] = total[0]

    kernel, x = guard_every_tensor(tilelang.compile(main, [-1], target=TARGET)), np.arange(n, dtype=np.int32)
    assert "read_pieces" in kernel._executable._forms.fast.sources["reader.cpp"]
    np.testing.assert_array_equal(kernel(x), np.add.reduceat(x, range(0, n, BLOCK)))


def test_an_export_describes_the_fold(tmp_path):
    tilelang.compile(by_elements(N, "float32")[0], [-1], target=TARGET).export(tmp_path)
    (launch,) = json.loads((tmp_path / "program.json").read_text())["launches"]
    assert launch["views"]["X"]["fold"] == {"axis": 0, "width": BLOCK}


def test_random_kernels():
    assert [judge(trial(random.Random(seed), "tenstorrent", None, ["folds"])) for seed in (8, 15)] == ["agreed"] * 2
