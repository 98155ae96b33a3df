import tilelang.language as T


def scale(shape=(4, 6), dtype="float32"):
    @T.prim_func
    def scale(x: T.Tensor(shape, dtype), factor: T.int8, y: T.Tensor(shape, dtype)):
        with T.Kernel(shape[0]) as row:
            for column in T.Parallel(shape[1]):
                y[row, column] = x[row, column] * factor

    return scale


def matmul(size=32, block=32, dtype="float32", accum_dtype="float32", fault=0):
    """`fault` is added to the result."""

    @T.prim_func
    def matmul(a: T.Tensor((size, size), dtype), b: T.Tensor((size, size), dtype), c: T.Tensor((size, size), dtype)):
        with T.Kernel(T.ceildiv(size, block), T.ceildiv(size, block)) as (column, row):
            left, right = T.alloc_shared((block, block), dtype), T.alloc_shared((block, block), dtype)
            total = T.alloc_fragment((block, block), accum_dtype)
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(size, block), num_stages=2):
                T.copy(a[row * block, k * block], left)
                T.copy(b[k * block, column * block], right)
                T.gemm(left, right, total)
            for i, j in T.Parallel(block, block):
                c[row * block + i, column * block + j] = T.clamp(total[i, j] + fault, -128, 127)

    return matmul


def int8_matmul(size=8, block=8, fault=0):
    return matmul(size, block, "int8", "int32", fault)
