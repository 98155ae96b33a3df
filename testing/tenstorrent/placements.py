"""Random calls on ttnn tensors: each input and output lies in a place of its own, and may have leading axes of 1."""

import numpy as np

import tilelang
import tilelang.language as T

from .. import kernels
from .resident import download, upload


def memory_config(ttnn, random, shape):
    """Any that a tensor of this shape can have on 2x2 cores."""
    kind = random.choice(["dram", "l1", "HEIGHT", "WIDTH", "BLOCK", "banks"])
    if kind in ("dram", "l1"):
        return ttnn.DRAM_MEMORY_CONFIG if kind == "dram" else ttnn.L1_MEMORY_CONFIG
    tiles = [int(np.prod(shape[:-2])) * -(-shape[-2] // 32), -(-shape[-1] // 32)]
    parts = {"HEIGHT": (4, 1), "WIDTH": (1, 4), "BLOCK": (2, 2), "banks": (1, 4)}[kind]
    shard = [32 * -(-count // part) for count, part in zip(tiles, parts, strict=True)]
    last = ttnn.CoreCoord(3, 0) if kind == "banks" else ttnn.CoreCoord(1, 1)
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), last)])
    order = ttnn.ShardOrientation.ROW_MAJOR if random.random() > 0.5 else ttnn.ShardOrientation.COL_MAJOR
    layout = getattr(ttnn.TensorMemoryLayout, f"{'WIDTH' if kind == 'banks' else kind}_SHARDED")
    memory = ttnn.BufferType.DRAM if kind == "banks" else ttnn.BufferType.L1
    return ttnn.MemoryConfig(layout, memory, ttnn.ShardSpec(cores, shard, order))


def _sum(rows, columns, dtype):
    return kernels.elementwise((rows, columns), lambda a, b, *_: a + b, dtype), np.add


def _product(rows, columns, _dtype):
    return kernels.gemm(rows, columns, 32, (32, 32, 32)), lambda a, b: a.astype("f") @ b.astype("f")


def _first_columns(rows, columns, dtype):
    """The rest of the output must be zeros."""

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(1):
            T.copy(X[:, :32], Y[:, :32])

    return main, lambda x: np.where(np.arange(columns) < 32, x, np.zeros_like(x))


def _by_heads(rows, columns, dtype):
    """Its tensors are rearranged."""

    @T.prim_func
    def main(X: T.Tensor((3, 2, columns), dtype), Y: T.Tensor((3, 2, columns), dtype)):
        with T.Kernel(2) as h:
            for i, j in T.Parallel(3, columns):
                Y[i, h, j] = X[i, h, j]

    return main, lambda x: x


def check_random_call(ttnn, device, arch, random):
    sizes = random.choice([32, 40, 64]), random.choice([40, 64]), random.choice(["bfloat16", "float32", "int32"])
    func, twin = random.choice([_sum, _product, _first_columns, _by_heads])(*sizes)
    kernel = tilelang.compile(func, [-1], target={"kind": arch, "grid": [2, 2]})
    numbers = np.random.default_rng(random.randrange(1000))
    *inputs, output = kernel.params
    arrays = [numbers.integers(-2, 3, param.shape).astype(param.dtype) for param in inputs]
    tensors = [
        upload(device, x.reshape((1,) * random.randrange(3) + x.shape), memory_config(ttnn, random, x.shape))
        for x in arrays
    ]
    config = memory_config(ttnn, random, output.shape)
    assert kernel.report(*tensors, memory_config=config).cycles > 0
    result = kernel(*tensors, memory_config=config)
    assert result.memory_config() == config
    np.testing.assert_array_equal(download(result), twin(*arrays))
