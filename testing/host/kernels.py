import tilelang.language as T


def scale(shape=(4, 6), dtype="float32"):
    @T.prim_func
    def scale(x: T.Tensor(shape, dtype), factor: T.int8, y: T.Tensor(shape, dtype)):
        with T.Kernel(shape[0]) as row:
            for column in T.Parallel(shape[1]):
                y[row, column] = x[row, column] * factor

    return scale
