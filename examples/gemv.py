"""A matrix times a vector, twice: on tiles with a reducer, and thread by thread with atomics."""

import torch

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def gemv(N, K, block_N=32, block_K=64, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((N, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), threads=128) as bx:
            A_shared = T.alloc_shared((block_N, block_K), dtype)
            x_local = T.alloc_fragment(block_K, dtype)
            y_local = T.alloc_fragment(block_N, T.float32)
            sums = T.alloc_reducer(block_N, T.float32)
            T.reducer_init(sums)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
                T.copy(A[bx * block_N, k * block_K], A_shared)
                T.copy(x[k * block_K], x_local)
                for i, j in T.Parallel(block_N, block_K):
                    T.reducer_update(sums[i], T.float32(A_shared[i, j]) * x_local[j])
            T.finalize_reducer(sums, y_local)
            T.copy(y_local, y[bx * block_N])

    return main


@tilelang.jit(out_idx=[-1])
def gemv_by_threads(N, K, block_N=4, lanes=32, dtype=T.float16):
    @T.prim_func
    def main(A: T.Tensor((N, K), dtype), x: T.Tensor((K,), dtype), y: T.Tensor((N,), dtype)):
        with T.Kernel(T.ceildiv(N, block_N), threads=(lanes, block_N)) as bx:
            lane, row = T.get_thread_binding(0), T.get_thread_binding(1)
            partial = T.alloc_local(1, T.float32)
            sums = T.alloc_shared(block_N, T.float32)
            T.clear(sums)
            T.clear(partial)
            for k in T.serial(T.ceildiv(K, lanes)):
                partial[0] += T.float32(A[bx * block_N + row, k * lanes + lane]) * x[k * lanes + lane]
            T.atomic_add(sums[row], partial[0])
            T.sync_threads()
            y[bx * block_N + row] = sums[row]

    return main


def main():
    a, x = torch.randn(40, 100).half(), torch.randn(100).half()
    for kernel in (gemv(40, 100), gemv_by_threads(40, 100)):
        torch.testing.assert_close(kernel(a, x).float(), a.float() @ x.float(), rtol=1e-2, atol=2e-2)


if __name__ == "__main__":
    main()
