"""Programs for the machine's tests. The GEMMs are those of github.com/sunwookim028/allo."""

import numpy as np

from tilelang_backends.tinytpu.machine import Address, IllegalProgram, assemble, instruction, load_mode

NOP = instruction("nop")


def loop(trips, *body):
    return [instruction("loop", trips), *body, instruction("endloop")]


def load(region, store, nr, row=0, block=0, dst=0):
    return instruction("dma_ld", nr, mode=load_mode(region, store), row=row, block=block, dst=dst)


def mm(nr, a=0, d=0, acc=0, w=0):
    return instruction("mm", nr, a=a, d=d, acc=acc, w=w)


def mvout(nr, s=0, row=0, block=0):
    return instruction("mvout", nr, s=s, row=row, block=block)


def vrelu(nr, d=0, s=0):
    return instruction("vrelu", nr, d=d, s=s)


def product(rows, lanes=4):
    """Three instructions that fill the first rows of vr, spad and ar."""
    return [load("A", "vr", rows), load("B", "spad", lanes), mm(rows)]


def _load_blocks(build, region, store, rows, blocks, level=0, row=0):
    outer = (0,) * level
    block, dst = Address(0, (*outer, 1)), Address(0, (*outer, build.MAXDIM))
    return loop(blocks, load(region, store, rows, row, block, dst))


def _output_block(build, m, k, relu, level, looped=True, row=0):
    """One column block of the result: chosen by the loop at `level`, or the first if not `looped`."""
    lanes, side = build.T, build.MAXDIM

    def strides(per_block, *per_tile):
        return (*(0,) * level, *([per_block] if looped else []), *per_tile)

    body = [mm(m, w=Address(0, strides(side)))]
    if k > lanes:
        later_tile = mm(m, a=Address(side, strides(0, side)), acc=1, w=Address(lanes, strides(side, lanes)))
        body += loop(k // lanes - 1, later_tile)
    if relu:
        body.append(vrelu(m))
    return [*body, mvout(m, row=row, block=Address(0, strides(1)))]


def baseline(build, m, k, n, relu=False, keep_single_loop=True):
    """Loads all of both operands, then multiplies and stores one column block at a time."""
    blocks = n // build.T
    looped = keep_single_loop or blocks > 1
    block = _output_block(build, m, k, relu, level=0, looped=looped)
    loads = _load_blocks(build, "A", "vr", m, k // build.T) + _load_blocks(build, "B", "spad", k, blocks)
    return assemble(loads + (loop(blocks, *block) if looped else block), build)


def two_pass(build, m, k, n, relu=False):
    """The mapping that its authors call M2>N16>K16: the weights, then half of the rows at a time."""
    half, blocks = m // 2, n // build.T
    row = Address(0, (half,))
    one_pass = [
        *_load_blocks(build, "A", "vr", half, k // build.T, level=1, row=row),
        *loop(blocks, *_output_block(build, half, k, relu, level=1, row=row)),
    ]
    return assemble(_load_blocks(build, "B", "spad", k, blocks) + loop(2, *one_pass), build)


def random_regions(build, seed=0, bound=128):
    """A, B and C. A small bound keeps results away from the clamp, which would hide mistakes."""
    return np.random.default_rng(seed).integers(-bound, bound, (3, build.MAXDIM, build.MAXDIM), np.int8)


def after_gemm(c, x, w, relu):
    """Region C with the clamped product at its origin."""
    result = c.copy()
    result[: len(x), : w.shape[1]] = np.clip(x.astype(np.int64) @ w, 0 if relu else -128, 127)
    return result


def random_program(build, seed):
    """A legal program that uses every data op, on ranges that often overlap, and then stores all of it."""
    rng = np.random.default_rng(seed)
    rows = 16

    def below(bound):
        return int(rng.integers(bound))

    def draw():
        nr = 1 + below(10)
        d, s1, s2 = (below(rows - nr + 1) for _ in range(3))
        return [
            instruction("dma_ld", nr, mode=below(4), row=s1, block=below(build.WPR), dst=d),
            instruction("vld", nr, dst=d, src=s1),
            mm(nr, a=s1, d=d, acc=below(2), w=below(rows - build.T + 1)),
            instruction("vadd", nr, d=d, s1=s1, s2=s2),
            instruction("vaddrelu", nr, d=d, s1=s1, s2=s2),
            vrelu(nr, d=d, s=s1),
            mvout(nr, s=s1, row=d, block=below(build.WPR)),
            NOP,
        ][below(8)]

    program = [load("A", "vr", rows), load("B", "spad", rows), mm(rows)]
    while len(program) < build.max_instructions - 3:
        addition = loop(1 + below(3), draw()) if below(4) == 0 else [draw()]
        try:
            assemble([*program, *addition, mvout(rows)], build)
        except IllegalProgram:
            continue
        program += addition
    return assemble([*program, mvout(rows)], build)
