"""Random kernels whose loops invite fusion, contraction and vectorisation, and often must not get them."""

import random

import tilelang.language as T

from .support import whole_numbers

SHIFTS = {
    "same": lambda j, n: j,
    "reversed": lambda j, n: n - 1 - j,
    "next": lambda j, n: (j + 1) % n,
    "halved": lambda j, n: j // 2,
    "within 4": lambda j, n: j & 3,
    "paired": lambda j, n: T.min(j ^ 1, n - 1),
    "every other": lambda j, n: 2 * j % n,
    "first": lambda j, n: 0,
}


def program(seed):
    """A kernel, and a value for each of its parameters."""
    rng = random.Random(seed)
    rows, width = rng.choice([1, 3, 4, 8, 17]), rng.choice([4, 7, 16, 24, 37, 64, 130])
    blocks, steps = rng.choice([1, 3]), rng.choice([1, 2, 3])
    shape = rows * blocks - rng.choice([0, 0, rows // 2]), width * steps - rng.choice([0, 0, 3])
    dtype = rng.choice(["float32", "float32", "int32", "bfloat16", "int8", "float16"])
    m, n = T.dynamic("m, n") if rng.random() < 0.3 else shape

    def element(buffers, i, j, depth):
        X, tiles, lines, r, c = buffers
        kind = rng.choice(["tile"] * 3 + ["moved", "line", "tensor", "index"] + ["sum", "max", "choice"] * depth)
        if kind == "tile":
            return rng.choice(tiles)[i, j]
        if kind == "moved":
            return rng.choice(tiles)[rng.choice([i, i, rows - 1 - i]), rng.choice(list(SHIFTS.values()))(j, width)]
        if kind == "line":
            return rng.choice(lines)[rng.choice([i, i, 0])]
        if kind == "tensor":
            return X[
                r + i + rng.choice([0, 0, 1]), rng.choice([c + j, c + j + 5, (c + j) // 2, 2 * j + c, c + 9 - j + n])
            ]
        if kind == "index":
            return T.cast((i + c + j) % rng.choice([2, 5, 16, 32]), dtype)
        a, b = (element(buffers, i, j, depth - 1) for _ in range(2))
        if kind == "choice":
            return T.if_then_else(rng.choice([a < b, j < 5, i + j > 9]), a, b)
        return a - b if kind == "sum" else T.max(a, b)

    @T.macro
    def statement(buffers, Y):
        X, tiles, lines, r, c = buffers
        kind = rng.choice(
            [
                "load",
                "load",
                "map",
                "map",
                "branch",
                "in order",
                "columns first",
                "flat",
                "variable",
                "reduce",
                "line",
                "store",
                "scan",
            ]
        )
        target, line = rng.choice(tiles), rng.choice(lines)
        # A parallel loop that reads other elements of what it writes would be a race.
        others = (X, [tile for tile in tiles if tile is not target], lines, r, c)
        if kind == "load":
            T.copy(X[r, c], target)
        elif kind == "map":
            for i, j in T.Parallel(rows, width):
                target[i, j] = element(others, i, j, 2) - rng.choice([target[i, j], T.cast(1, dtype)])
        elif kind == "branch":
            for i, j in T.Parallel(rows, width):
                value = element(others, i, j, 1)
                if rng.choice([value > 0, c + j < n - 2, i % 2 == 0]):
                    target[i, j] = value
                    if rng.random() < 0.5:
                        Y[r + i, c + j] = value
                elif rng.random() < 0.5:
                    target[i, j] = element(others, i, j, 1)
        elif kind == "in order":
            for i, j in T.grid(rows, min(width, 24)):
                target[i, j] = T.max(element(buffers, i, j, 1), T.cast(-9, dtype))
        elif kind == "columns first":
            for j, i in T.grid(width, rows) if rows * width < 200 else T.Parallel(width, rows):
                target[i, j] = T.max(element(buffers if rows * width < 200 else others, i, j, 1), target[i, j])
        elif kind == "flat":
            for f in T.Parallel(rows * width):
                target[f // width, f % width] -= element(others, f // width, f % width, 1)
        elif kind == "variable":
            for i, j in T.Parallel(rows, width):
                best = T.alloc_var(dtype, init=-3)
                for t in T.serial(rng.choice([2, j % 3])):
                    best = T.max(best, element(others, i, (j + t) % width, 0))
                target[i, j] = best
        elif kind == "reduce":
            T.reduce(target, line, rng.choice(["max", "min", "sum"]), 1, rng.random() < 0.6)
        elif kind == "line":
            for i in T.Parallel(rows):
                line[i] = T.min(line[i] - rng.choice(tiles)[i, width - 1], T.cast(9, dtype))
        elif kind == "scan":
            T.cummax(rng.choice(tiles), target, dim=rng.choice([0, 1]), reverse=rng.random() < 0.5)
        else:
            T.copy(target, Y[r, c])

    @T.prim_func
    def main(X: T.Tensor((m, n), dtype), Y: T.Tensor((m, n), dtype), Z: T.Tensor((m,), dtype)):
        with T.Kernel(T.ceildiv(m, rows)) as b:
            tiles = [T.alloc_fragment((rows, width), dtype) for _ in range(3)]
            lines = [T.alloc_fragment((rows,), dtype) for _ in range(2)]
            for buffer in [*tiles, *lines]:
                T.fill(buffer, rng.randint(-2, 2))
            for k in T.serial(T.ceildiv(n, width)):
                if rng.random() < 0.7:
                    T.copy(X[b * rows, k * width], tiles[0])
                for _ in [None] * rng.randint(1, 5):
                    statement((X, tiles, lines, b * rows, k * width), Y)
                if rng.random() < 0.7:
                    T.copy(rng.choice(tiles), Y[b * rows, k * width])
            T.reduce_max(rng.choice(tiles), lines[0], clear=False)
            T.copy(lines[0], Z[b * rows])

    return (
        main,
        whole_numbers(shape, dtype, seed),
        whole_numbers(shape, dtype, seed + 1),
        whole_numbers(shape[:1], dtype),
    )
