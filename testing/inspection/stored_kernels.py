import tilelang.language as T


@T.prim_func
def split_k(A: T.Tensor((64, 256), "bfloat16"), B: T.Tensor((256, 32), "bfloat16"), C: T.Tensor((64, 32), "float32")):
    with T.Kernel(2, 2) as (row, part):
        a, b = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
        c = T.alloc_fragment((32, 32), "float32")
        T.clear(c)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(A[row * 32, part * 128 + k * 32], a)
            T.copy(B[part * 128 + k * 32, 0], b)
            T.gemm(a, b, c)
        T.atomic_add(C[row * 32, 0], c)


@T.prim_func
def gathered(X: T.Tensor((32, 64), "bfloat16"), Rows: T.Tensor((32,), "int32"), Y: T.Tensor((32, 64), "bfloat16")):
    with T.Kernel(1):
        x, total = T.alloc_fragment((32, 64), "float32"), T.alloc_fragment((32,), "float32")
        for i, j in T.Parallel(32, 64):
            x[i, j] = T.exp(X[Rows[i], j])
        T.reduce_sum(x, total, dim=1)
        for i, j in T.Parallel(32, 64):
            Y[i, j] = x[i, j] / total[i]


@T.prim_func
def int8_gemm(A: T.Tensor((8, 8), "int8"), B: T.Tensor((8, 8), "int8"), C: T.Tensor((8, 8), "int32")):
    with T.Kernel(1):
        c = T.alloc_fragment((8, 8), "int32")
        T.clear(c)
        a, b = T.alloc_shared((8, 8), "int8"), T.alloc_shared((8, 8), "int8")
        T.copy(A, a)
        T.copy(B, b)
        T.gemm(a, b, c)
        T.copy(c, C)
