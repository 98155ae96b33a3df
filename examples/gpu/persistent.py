"""A persistent kernel, with a block for each of the device's multiprocessors."""

import argparse

import torch

import tilelang
import tilelang.language as T
from tilelang.carver.arch import driver


def transposed(size, blocks, tile=32):
    @T.prim_func
    def transpose(X: T.Tensor((size, size), "bfloat16"), Y: T.Tensor((size, size), "bfloat16")):
        with T.Kernel(blocks, threads=128) as block:
            staged = T.alloc_shared((tile, tile), "bfloat16")
            T.annotate_layout({staged: tilelang.layout.make_swizzled_layout(staged)})
            for row, column in T.Persistent([size // tile, size // tile], blocks, block):
                T.copy(X[row * tile, column * tile], staged)
                for i, j in T.Parallel(tile, tile):
                    Y[column * tile + i, row * tile + j] = staged[j, i]

    return transpose


def main(size):
    torch.cuda.set_device(0)
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    assert gpu.major >= 8 and gpu.multi_processor_count == driver.get_num_sms()
    kernel = tilelang.compile(transposed(size, gpu.multi_processor_count), out_idx=-1, target="cuda")
    x = torch.randn(size, size).to(0, torch.bfloat16)
    assert torch.equal(kernel(x), x.T)
    print(f"Transposed with {gpu.multi_processor_count} blocks.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=512)
    main(parser.parse_args().size)
