"""The autotuner chooses a block size, and checks each against a reference."""

import argparse

import torch

import tilelang
import tilelang.language as T
from tilelang.autotuner import autotune


def reference(x):
    return x * torch.full((), 3.0, device="cuda")


CONFIGS = [{"rows": 32}, {"rows": 64, "pass_configs": {tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True}}]


@autotune(configs=CONFIGS, ref_prog=reference, warmup=1, rep=5)
@tilelang.jit(out_idx=[1], target={"kind": "cuda", "arch": "sm_80"})
def triple(size, rows=32):
    @T.prim_func
    def tripled(X: T.Tensor((size, size), "float32"), Y: T.Tensor((size, size), "float32")):
        with T.Kernel(T.ceildiv(size, rows), threads=256) as block:
            for i, j in T.Parallel(rows, size):
                Y[block * rows + i, j] = X[block * rows + i, j] * 3

    return tripled


def main(size):
    kernel = triple(size)
    profiler = kernel.get_profiler(tilelang.TensorSupplyType.Normal)
    profiler.assert_allclose(reference, max_mismatched_ratio=0)
    print(f"{kernel.config} takes {profiler.do_bench(warmup=1, rep=5):.4f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
