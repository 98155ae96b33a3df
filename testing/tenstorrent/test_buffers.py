"""Values share circular buffers, within a budget, and the answer stays the same."""

import random
import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.l1 import Usage
from tilelang_backends.tenstorrent.ir.program import Program
from tilelang_backends.tenstorrent.passes.programs.buffers.colouring import Colour, exact_fit, first_fit, total
from tilelang_backends.tenstorrent.passes.programs.buffers.lives import Life

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_agrees, random_inputs

ONE_CORE = {"kind": "tenstorrent", "grid": [1, 1]}
LIMIT = "dfb_exact_coloring_search_limit"
F32 = "float32"


def compiled(func, **options):
    return tilelang.compile(func, [-1], target=ONE_CORE, options={"resize_blocks": False, **options})


def refusal(func, **options):
    with pytest.raises(tilelang.CompileError) as error:
        compiled(func, **options)
    return str(error.value)


def buffers(kernel):
    (launch,) = Program(kernel._lowered).launches
    return launch.circular_buffers


def l1_bytes(kernel):
    return sum(buffer.bytes for buffer in buffers(kernel))


def assert_only_the_code_differs(one, other):
    assert one.get_kernel_source() != other.get_kernel_source()
    inputs = random_inputs(one)
    np.testing.assert_array_equal(one(*inputs), other(*inputs))


def small_between_large(blocks=1):
    """First-fit gives the buffer of `early` to `peak`, which is small, and is still live when `late` needs one."""

    @T.prim_func
    def main(X: T.Tensor((32 * blocks, 256), F32), Y: T.Tensor((32 * blocks, 256), F32)):
        with T.Kernel(blocks) as bx:
            x, early, late = (T.alloc_fragment((32, 256), F32) for _ in range(3))
            first, peak, second = (T.alloc_fragment(32, F32) for _ in range(3))
            T.copy(X[bx * 32, 0], x)
            for i, j in T.Parallel(32, 256):
                early[i, j] = T.exp(x[i, j])
            T.reduce_sum(early, first, dim=1)
            for i, j in T.Parallel(32, 256):
                x[i, j] = early[i, j] / first[i]
            T.reduce_max(x, peak, dim=1)
            for i, j in T.Parallel(32, 256):
                late[i, j] = T.tanh(x[i, j] / peak[i])
            T.reduce_sum(late, second, dim=1)
            for i, j in T.Parallel(32, 256):
                Y[bx * 32 + i, j] = late[i, j] * peak[i] / second[i] + first[i]

    return main


def just_too_little(func):
    """Options that leave first-fit a byte short. The compiler's own values would come and go with the budget."""
    return {"compiler_dfbs": False, "l1_budget": l1_bytes(compiled(func, compiler_dfbs=False)) - 1}


def attention():
    return kernels.flash_attention(1, 1, 128, 64, (64, 64), dtype="bfloat16")


def test_reuse_saves_l1_and_indices_and_costs_no_cycles():
    shared, apart = (
        assert_agrees(attention(), SIXTEEN_BIT, target=ONE_CORE, options={"resize_blocks": False}),
        compiled(attention(), reuse_user_dfbs=False),
    )
    assert_only_the_code_differs(shared, apart)
    less, more = shared.report(), apart.report()
    assert all(less.counts[name] < more.counts[name] for name in ("l1_bytes", "circular_buffers"))
    assert less.cycles <= more.cycles


def test_without_reuse_each_of_the_authors_buffers_keeps_to_itself():
    def most_together(**options):
        authors = {"x", "early", "late", "first", "peak", "second"}
        kernel = compiled(small_between_large(), compiler_dfbs=False, **options)
        return max(len(authors & set(buffer.name.split(", "))) for buffer in buffers(kernel))

    assert most_together(reuse_user_dfbs=False) == 1 < most_together()


def test_a_budget_is_kept_to_the_byte():
    func = kernels.elementwise((256, 64), lambda a, b, *_: a + b)
    roomy, least = compiled(func), 3 * 2 * 4096  # one block of each tensor
    tight = compiled(func, l1_budget=least, resize_blocks=False)
    assert l1_bytes(tight) == tight.report().counts["l1_budget_bytes"] == least < l1_bytes(roomy)
    assert_only_the_code_differs(roomy, tight)
    assert f"needs {least:,} bytes of L1 for its buffers, and l1_budget allows {least - 1:,}" in refusal(
        func, l1_budget=least - 1, resize_blocks=False
    )


def test_a_budget_cannot_exceed_the_core():
    assert "l1_budget is 2,000,000 bytes, and a core has 1,393,000" in refusal(attention(), l1_budget=2_000_000)


def test_running_out_lists_each_buffer_and_says_what_to_shrink():
    message = refusal(small_between_large(), l1_budget=40_000)
    rows = re.findall(r"^    (.+): ([\d,]+) bytes, \d+ float32 tiles.* \(test_buffers\.py:\d+", message, re.MULTILINE)
    sizes = [int(size.replace(",", "")) for _, size in rows]
    assert sizes == sorted(sizes, reverse=True) and f"needs {sum(sizes):,} bytes" in message
    assert {"x", "early", "late", "Y"} <= {name for names, _ in rows for name in names.split(", ")}
    assert f"hint: shrink {rows[0][0]} first" in message and "inconclusive" not in message


def test_the_exact_search_fits_what_first_fit_does_not():
    func = small_between_large()
    tight = just_too_little(func)
    assert l1_bytes(assert_agrees(func, FLOAT32, target=ONE_CORE, options=tight)) <= tight["l1_budget"]
    message = refusal(func, **tight, **{LIMIT: 2})
    assert "inconclusive after 2 states" in message and f"raise {LIMIT}" in message


def test_without_the_search_buffers_are_shallower():
    func = small_between_large(blocks=3)
    tight = just_too_little(func)
    searched, unsearched = compiled(func, **tight), compiled(func, **tight, **{LIMIT: 0})
    assert l1_bytes(unsearched) < l1_bytes(searched) <= tight["l1_budget"]
    assert_only_the_code_differs(searched, unsearched)


def random_lives(chance):
    lives = []
    for first in range(7):
        modes = frozenset(chance.choice([[False], [True], [False, True]]))
        last, kind, tiles, depth = (chance.choice(x) for x in (range(first, first + 4), "aab", (1, 2, 8), (1, 1, 2)))
        lives.append(Life(None, None, first, last, kind, True, False, F32, 4096, tiles, depth, 0, modes))
    return lives


def every_assignment(lives, chosen=()):
    if not lives:
        yield chosen
        return
    yield from every_assignment(lives[1:], (*chosen, Colour.of(lives[0])))
    for n, buffer in enumerate(chosen):
        if buffer.can_take(lives[0]):
            yield from every_assignment(lives[1:], (*chosen[:n], buffer.taking(lives[0]), *chosen[n + 1 :]))


def test_the_exact_search_agrees_with_trying_everything():
    chance, beaten = random.Random(0), 0
    for _ in range(60):
        lives = random_lives(chance)
        costs = {total(assignment) for assignment in every_assignment(lives)}
        least = min(costs)
        beaten += least < total(first_fit(lives, may_slow=True))
        for room in (
            least,
            Usage(least.bytes - 1, 99),
            Usage(least.bytes, least.queues - 1),
            chance.choice(sorted(costs)),
        ):
            found = exact_fit(lives, room, 10**6)
            assert (found is not None) == any(cost.fits(room) for cost in costs)
            assert found is None or (total(found).fits(room) and sum(len(each.lives) for each in found) == len(lives))
    assert beaten
