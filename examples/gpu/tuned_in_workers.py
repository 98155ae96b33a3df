"""A sweep whose configurations compile in worker processes, and are timed with CUDA's timers."""

import argparse
from concurrent.futures import ProcessPoolExecutor

import torch

import tilelang.language as T
from tilelang.autotuner import AutoTuner, set_autotune_inputs


def main(size):
    def row_sums(rows):
        @T.prim_func
        def add_up(X: T.Tensor((size, size), "float32"), Sums: T.Tensor((size,), "float32")):
            with T.Kernel(T.ceildiv(size, rows)) as block:
                values, total = T.alloc_fragment((rows, size), "float32"), T.alloc_fragment(rows, "float32")
                T.copy(X[block * rows, 0], values)
                T.reduce_sum(values, total)
                T.copy(total, Sums[block * rows])

        return add_up

    x = torch.rand(size, size, device=torch.device("cuda", 0))
    tuner = AutoTuner.from_kernel(row_sums, [{"rows": 32}, {"rows": 64}]).set_compile_args(out_idx=[1], target="cuda")
    with ProcessPoolExecutor(2) as workers, set_autotune_inputs(x):
        best = tuner.set_profile_args(ref_prog=lambda x: x.sum(1)).run(rep=5, use_pipeline=True, executor=workers)
    torch.testing.assert_close(best.kernel(x), x.sum(1), rtol=1e-3, atol=1e-3)
    print(f"{best.config} takes {best.latency:.4f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
