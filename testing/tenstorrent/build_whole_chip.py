"""Has ttnn build and link programs for a whole chip. test_real_stack.py starts it on a device that runs nothing."""

import sys

import tilelang
from tilelang_backends.tenstorrent.runtime.devices import default_device, import_ttnn

from .. import kernels
from .call_kernels import split_k


def main(arch):
    ttnn, device = import_ttnn(), default_device()
    rows, columns = {"wormhole": (8, 8), "blackhole": (10, 11)}[arch]
    for func, weights in (
        (kernels.gemm(512 * rows, 512 * columns, 4096, (128, 128, 64)), ""),
        (kernels.gemm(64 * rows, 64 * columns, 1000), "B"),
        (split_k(64 * rows, 64, 512 * columns, columns, block=64), ""),
        (kernels.flash_attention(2, 16, 4096, 64, causal=True, dtype="bfloat16"), ""),
    ):
        kernel = tilelang.compile(func, target=arch, options={"bfloat8_weights": weights})
        dtypes = [ttnn.bfloat8_b if p.name == weights else getattr(ttnn, str(p.dtype)) for p in kernel.params]
        tensors = [
            ttnn.allocate_tensor_on_device(ttnn.Shape(list(param.shape)), dtype, ttnn.TILE_LAYOUT, device)
            for param, dtype in zip(kernel.params, dtypes, strict=True)
        ]
        programs = device.num_program_cache_entries()
        kernel(*tensors)
        assert device.num_program_cache_entries() > programs
        print(f"built for {kernel.report().counts['cores']} cores", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
