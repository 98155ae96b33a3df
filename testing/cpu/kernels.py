"""Row operations in the other ways in which GPU authors spell them."""

import tilelang.language as T


def row_sum(M, N, rows):
    @T.prim_func
    def total(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            staged = T.alloc_shared((rows, N), "float32")
            x = T.alloc_fragment((rows, N), "float32")
            sums = T.alloc_fragment((rows,), "float32")
            T.copy(X[bx * rows, 0], staged)
            T.copy(staged, x)
            T.reduce_sum(x, sums, dim=1)
            T.copy(sums, Y[bx * rows])

    return total


def tiled_row_sum(M, N, block):
    rows, columns = block

    @T.prim_func
    def total(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_fragment(block, "float32")
            sums = T.alloc_fragment((rows,), "float32")
            T.clear(sums)
            for k in T.Pipelined(T.ceildiv(N, columns), num_stages=2):
                T.copy(X[bx * rows, k * columns], x)
                T.reduce_sum(x, sums, dim=1, clear=False)
            T.copy(sums, Y[bx * rows])

    return total


def reducer_row_sum(rows=8, columns=256):
    M, N = T.dynamic("M, N")

    @T.prim_func
    def total(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M,), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            running = T.alloc_reducer((rows,), "float32")
            sums = T.alloc_fragment((rows,), "float32")
            T.reducer_init(running)
            for k in T.serial(T.ceildiv(N, columns)):
                for i, j in T.Parallel(rows, columns):
                    T.reducer_update(running[i], X[bx * rows + i, k * columns + j])
            T.finalize_reducer(running, sums)
            T.copy(sums, Y[bx * rows])

    return total


def tiled_rms_norm(M, N, block):
    rows, columns = block

    @T.prim_func
    def normalise(X: T.Tensor((M, N), "float32"), W: T.Tensor((N,), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_shared(block, "float32")
            squares = T.alloc_fragment(block, "float32")
            scale = T.alloc_fragment((rows,), "float32")
            steps = T.ceildiv(N, columns)
            T.clear(squares)
            for k in range(steps):
                T.copy(X[bx * rows, k * columns], x)
                for i, j in T.Parallel(rows, columns):
                    squares[i, j] += x[i, j] * x[i, j]
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / N + 1e-6)
            for k in range(steps):
                first = (steps - 1 - k) * columns
                T.copy(X[bx * rows, first], x)
                for i, j in T.Parallel(rows, columns):
                    x[i, j] *= scale[i] * W[first + j]
                T.copy(x, Y[bx * rows, first])

    return normalise


def online_softmax(M, N, block):
    """`N` is a multiple of the block's width, as padding would join the sums."""
    rows, columns = block
    log2e = 1.44269504

    @T.prim_func
    def softmax(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(M, rows)) as bx:
            x = T.alloc_fragment(block, "float32")
            y = T.alloc_fragment(block, "float32")
            powers = T.alloc_fragment(block, "float32")
            peak = T.alloc_fragment((rows,), "float32")
            partial = T.alloc_fragment((rows,), "float32")
            log_total = T.alloc_fragment((rows,), "float32")
            T.fill(log_total, -T.infinity("float32"))
            for k in T.Pipelined(N // columns):
                T.copy(X[bx * rows, k * columns], x)
                T.reduce_max(x, peak, dim=1)
                for i, j in T.Parallel(rows, columns):
                    powers[i, j] = T.exp2(x[i, j] * log2e - peak[i] * log2e)
                T.reduce_sum(powers, partial, dim=1)
                for i in T.Parallel(rows):
                    log_total[i] = peak[i] * log2e + T.log2(T.exp2(log_total[i] - peak[i] * log2e) + partial[i])
            for k in T.Pipelined(N // columns):
                T.copy(X[bx * rows, k * columns], x)
                for i, j in T.Parallel(rows, columns):
                    y[i, j] = T.exp2(x[i, j] * log2e - log_total[i])
                T.copy(y, Y[bx * rows, k * columns])

    return softmax
