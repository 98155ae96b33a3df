"""An embedding lookup, which gathers rows, and its gradient, which scatters them with atomics."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit
def embed(table, tokens, block=32):
    vocabulary, dim, count = T.const("vocabulary, dim, count")
    table: T.Tensor((vocabulary, dim), T.float32)
    tokens: T.Tensor((count,), T.int64)
    out = T.empty((count, dim), T.float32)

    with T.Kernel(T.ceildiv(count, block), threads=128) as bx:
        for i, j in T.Parallel(block, dim):
            out[bx * block + i, j] = table[tokens[bx * block + i], j]
    return out


@tilelang.jit
def add_embedding_gradient(table_gradient, tokens, gradient, block=32):
    vocabulary, dim, count = T.const("vocabulary, dim, count")
    table_gradient: T.Tensor((vocabulary, dim), T.float32)
    tokens: T.Tensor((count,), T.int64)
    gradient: T.Tensor((count, dim), T.float32)

    with T.Kernel(T.ceildiv(count, block), threads=128) as bx:
        for i, j in T.Parallel(block, dim):
            row = bx * block + i
            if row < count:
                T.atomic_add(table_gradient[tokens[row], j], gradient[row, j])


def main():
    table, tokens = torch.randn(20, 16), torch.randint(0, 20, (40,))
    assert torch.equal(embed(table, tokens), table[tokens])

    table_gradient, gradient = torch.zeros(20, 16), torch.randn(40, 16)
    add_embedding_gradient(table_gradient, tokens, gradient)
    torch.testing.assert_close(table_gradient, torch.zeros(20, 16).index_add(0, tokens, gradient))


if __name__ == "__main__":
    main()
