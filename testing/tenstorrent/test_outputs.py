"""The generated source, the report and the export."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.codegen.cpp import comment
from tilelang_backends.tenstorrent.simulator.data_mover import DataMover

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_agrees, assert_close, random_inputs

GOLDEN = Path(__file__).parent / "golden"


def compiled(func, **keywords):
    return tilelang.compile(func, [-1], target="tenstorrent", **keywords)


def test_gemm_source_is_the_golden_one():
    """To accept a change, run with UPDATE_GOLDEN=1 and read the diff."""
    source, path = (
        compiled(kernels.gemm(256, 256, 256, (128, 128, 64))).get_kernel_source(),
        GOLDEN / "gemm.cpp",
    )
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(source)
    assert source == path.read_text()


def test_source_does_not_grow_with_the_problem():
    small, large = (compiled(kernels.gemm(n, n, n)).get_kernel_source() for n in (16384, 65536))
    assert small.count("\n") == large.count("\n")


def test_source_is_the_same_in_another_process():
    func = "kernels.flash_attention(1, 1, 100, 64, causal=True)"
    script = f"from testing.tenstorrent.test_outputs import *; print(compiled({func}).get_kernel_source())"
    other = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    assert (
        other.stdout.strip()
        == compiled(kernels.flash_attention(1, 1, 100, 64, causal=True)).get_kernel_source().strip()
    )


def test_report_counts_what_the_simulator_does(monkeypatch):
    kernel, pages = compiled(kernels.flash_attention(1, 2, 100, 32, causal=True)), []
    read = DataMover.noc_async_read_page
    monkeypatch.setattr(DataMover, "noc_async_read_page", lambda *args: pages.append(read(*args)))
    kernel(*random_inputs(kernel))
    report = kernel.report()
    assert report.counts["noc_async_read_page"] == len(pages)
    assert report.counts["dram_read_bytes"] == 2048 * len(pages)
    assert report.counts["rearranged_tensors"] == 4
    assert {"tile and upload Q", "download and untile Out"} <= set(report.host_work)
    assert json.loads(report.to_json())["counts"] == report.counts and "k_tile" in str(report)


def test_report_of_a_large_gemm():
    counts = compiled(kernels.gemm(8192, 8192, 8192, (128, 128, 64))).report().counts
    # The blocks merge to 256 x 256, so a wave covers 2048 x 2048, and each factor is read four times.
    assert counts["dram_write_bytes"] == 2 * 8192**2 and counts["dram_read_bytes"] == 2 * 4 * 2 * 8192**2
    assert counts["matmul_block"] * 4 == 256**3
    assert counts["noc_async_read_barrier"] < 64 * 64 * 128  # one a trip, and trips are merged


@pytest.mark.parametrize(("stages", "blocks"), [(1, 2), (2, 2), (3, 3)])
def test_num_stages_is_the_depth_of_a_buffer(stages, blocks):
    func = kernels.gemm(64, 64, 256, stages=stages)
    options = {"merge_trips": False, "resize_blocks": False}
    rows = tilelang.compile(func, target="tenstorrent", options=options).report().tables["Circular buffers"]
    assert next(row["tiles"] for row in rows if row["buffer"] == "A_shared") == 2 * blocks


def test_export_holds_all_that_a_run_needs(tmp_path):
    kernel = compiled(kernels.gemm(70, 100, 90))
    a, b = random_inputs(kernel)
    kernel.export(tmp_path, a, b)
    program = json.loads((tmp_path / "program.json").read_text())
    assert program["format_version"] == 5 and program["launches"][0]["cores"] == kernel.report().counts["cores"]
    for name in ("reader", "compute", "writer"):
        assert (tmp_path / f"{name}.cpp").read_text() in kernel.get_kernel_source()
    np.testing.assert_array_equal(np.load(tmp_path / "inputs/A.npy"), a.astype("f"))
    assert_close(np.load(tmp_path / "expected/C.npy"), a.astype("f") @ b.astype("f"), SIXTEEN_BIT)
    imported = set()
    for node in ast.walk(ast.parse((tmp_path / "run.py").read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"numpy", "ml_dtypes", "ttnn"}  # ttnn needs the other two


def test_names_that_cpp_cannot_take():
    @T.prim_func
    def größe(PACK: T.Tensor((32, 64), "float32"), new: T.int32, größe: T.Tensor((32, 64), "float32")):
        with T.Kernel(2) as core:
            push_back = T.alloc_shared((32, 32), "float32")
            for int32_t in T.serial(new):
                T.copy(PACK[0, core * 32 + int32_t * 64], push_back)  # */ "quoted" \
                T.copy(push_back, größe[0, core * 32])

    source = assert_agrees(größe, 0, [np.ones((32, 64), "f"), 1]).get_kernel_source()
    code = "\n".join(line.partition("//")[0] for line in source.splitlines())
    assert code.isascii() and " new " not in code and "uint32_t cb_push_back " not in code
    assert not any(line.endswith("\\") for line in source.splitlines())


@pytest.mark.parametrize("text", ["a\nb", "end\\", "end\\ ", "end??/", "a\rb", "a\u202eb"])
def test_no_text_leaves_a_comment(text):
    line = comment(text)
    assert line.isprintable() and not line.endswith(("\\", "??/"))


def test_batch_sets_the_outputs_of_a_dst_section():
    def sections(batch):
        @T.prim_func
        def main(X: T.Tensor((128, 64), "bfloat16"), Y: T.Tensor((128, 1), "bfloat16")):
            with T.Kernel(1):
                x, y = T.alloc_fragment((128, 64), "bfloat16"), T.alloc_fragment((128, 1), "bfloat16")
                T.copy(X, x)
                T.reduce_sum(x, y, batch=batch)
                T.copy(y, Y)

        counts = assert_agrees(main, SIXTEEN_BIT, options={"resize_blocks": False}).report().counts
        assert counts["write_scaler"] == 1 and counts["reduce_tile"] == 8
        return counts["tile_regs_acquire"]

    assert [sections(batch) for batch in (1, 2, 4)] == [4, 2, 1]
