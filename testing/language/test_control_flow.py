import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import apply, fails, gives, refused, run


@pytest.mark.parametrize("loop", [range, T.serial, T.Serial, T.unroll])
@pytest.mark.parametrize("bounds", [(5,), (2, 6), (1, 8, 3), (7, 0, -2), (4, 2), (2, 4, -1)])
@pytest.mark.parametrize("at_run_time", [False, True])
def test_loops_visit_what_range_does(loop, bounds, at_run_time):
    def body(a, out):
        count = T.alloc_var("int32")
        for i in loop(*[a[n] if at_run_time else bound for n, bound in enumerate(bounds)]):
            out[count] = i
            count += 1

    assert apply(body, list(bounds), 6) == [*range(*bounds), *[99] * 6][:6]


def test_other_loop_forms():
    @gives([[0, 1, 2], [10, 21, 22]], [0])
    def _(a, out):
        for i, j in T.grid(2, 3):
            out[i, j] = 10 * i
        for (i,) in T.Parallel(2):
            for j in T.Parallel(3):
                out[i, j] += j
        for i in T.Pipelined(1, 2, num_stages=2):
            for j in T.vectorized(1, 3):
                out[i, j] += 10


def test_loop_bounds_are_read_once():
    @gives([99, 1, 2, 99])
    def _(a, out):
        v = T.alloc_var("int32", 1)
        for i in T.serial(v, v + 2):
            v += 5
            out[i] = i


def test_loops_over_python_values_are_unrolled():
    @gives([5, 99, 21, 99], [1, 2, 3, 4])
    def _(a, out):
        for i, factor in enumerate([5, 6, 7, 8]):
            if i == 1:
                continue
            if i == 3:
                break
            out[i] = a[i] * factor


def test_while_break_and_continue():
    @gives([99, 1, 99, 3, 99, 99])
    def _(a, out):
        i = T.alloc_var(T.int32, init=0)
        while i < 100:
            i += 1
            if i % 2 == 0:
                continue
            elif i > 4:  # noqa: RET507
                break
            out[i] = i


def test_conditions_at_run_time():
    @gives([30, 10, 20, -3, 10], [-1, 1, 5, 3, 0])
    def _(a, out):
        for i in T.Parallel(5):
            if 0 <= a[i] < 2:
                out[i] = 10
            elif a[i] in (5, 6) or (a[i] > 9 and not a[i] % 2):
                out[i] = 20
            else:
                out[i] = 30 if a[i] < 0 else -max(a[i], 2)


def test_conditions_on_python_values_trace_one_side():
    missing = None

    @gives([7])
    def _(a, out):
        if missing is not None and missing[0]:  # noqa: SIM108
            value = missing[1]
        else:
            value = a[0] + (missing[2] if missing else 7)
        out[0] = value


def test_assert():
    def body(a, out):
        assert a[0] > 0, "must be positive"  # here
        out[0] = 1

    assert apply(body, [1]) == [1]
    with refused("must be positive", tilelang.SimulationError):
        apply(body, [0])

    @fails("assert a.shape == (3,)", error=AssertionError)
    def _(a, out):
        assert a.shape == (3,)  # here


def test_a_name_is_a_snapshot():
    @gives([1, 2, 1, 2], [1, 2])
    def _(a, out):
        first, both = a[0], [a[0], a[1]]
        a[0], a[1] = a[1], a[0]
        out[0], out[1], out[2], out[3] = first, a[0], a[1], both[1]


def test_a_slice_in_a_name_keeps_its_bounds():
    @gives([1, 2], [0, 1, 2, 3, 4])
    def _(a, out):
        start = T.alloc_var("int32", 1)
        part, corner = a[start : start + 2], out[0]
        start = 3
        T.copy(part, corner)


def test_rebinding_carries_nothing_round_a_loop():
    with pytest.warns(UserWarning, match="alloc_var"):

        @gives([11, 11], [10])
        def _(a, out):
            x = a[0]
            for i in T.serial(2):
                x = x + 1
                out[i] = x


def test_variables():
    @gives([[1, 6], [2, 6], [3, 6]])
    def _(a, out):
        for i in T.serial(3):
            kept = T.alloc_var("int32")
            reset = T.alloc_var("int32", 5)
            kept += 1
            reset = reset + 1
            out[i, 0], out[i, 1] = kept, reset


def test_variables_in_containers():
    @gives([6, 3], [1, 2, 3])
    def _(a, out):
        sums, state = [T.alloc_var("int32") for _ in range(2)], SimpleNamespace(n=T.alloc_var("int32"))
        for i in T.serial(3):
            sums[1] += a[i]
            state.n += 1
        out[0], out[1] = sums[1], state.n


def test_run_time_control_flow_cannot_change_python_numbers():
    @fails("`flags` is a Python object")
    def _(a, out):
        flags = [0]
        if a[0] > 0:
            flags[0] = 1  # here


def test_a_long_chain_of_branches(tmp_path):
    arms = "".join(f"    elif a[0] == {n}:\n        out[0] = {n * n}\n" for n in range(30))
    (tmp_path / "chain.py").write_text(f"def body(a, out):\n    if a[0] < 0:\n        pass\n{arms}")
    assert apply(runpy.run_path(str(tmp_path / "chain.py"))["body"], [27]) == [729]


def test_names_end_with_their_block():
    @fails("`x` was bound in the loop")
    def _(a, out):
        for i in T.serial(2):
            x = a[i]
        out[0] = x  # here

    @fails("`x` was bound in the branch")
    def _(a, out):
        x = 1
        if a[0] > 0:
            x = 2
        out[0] = x  # here

    @fails("`i` was bound in the loop")
    def _(a, out):
        escaped = []
        for i in T.serial(2):
            escaped.append(i)
        out[0] = escaped[0]  # here

    @fails("`tile` was bound in the branch")
    def _(a, out):
        if a[0] > 0:
            tile = T.alloc_shared(8, "int32")
        T.clear(tile)  # here


def test_macros_pass_scalars_by_value_and_references_by_reference():
    @T.macro
    def bump(target: T.Ref, amount):
        target += amount
        amount = amount * 100
        return amount, target

    @gives([4, 200, 7, 4], [2, 5])
    def _(a, out):
        v = T.alloc_var("int32", 2)
        hundreds, after = bump(v, v)
        bump(a[1], amount=2)
        out[0], out[1], out[2], out[3] = v, hundreds, a[1], after


def test_macros_may_launch_and_recurse():
    @T.macro
    def power(x, n):
        if n == 0:
            return 1
        return x * power(x, n - 1)

    @T.macro
    def cube(src, dst):
        with T.Kernel(3) as (b,):
            dst[b] = power(src[b], 3)

    @T.prim_func
    def main(a: T.Tensor(3, "int32"), out: T.Tensor(3, "int32")):
        cube(a, out)
        cube(out, out)

    assert run(main, np.array([1, 2, 3], "int32")).tolist() == [1, 2**9, 3**9]


def test_misused_macros():
    @T.macro
    def early(x):
        if x > 0:
            return 1  # here
        return 0

    @T.macro
    def set_one(target: T.Ref):
        target = 1  # noqa: F841

    @fails("`return` cannot be inside a run-time")
    def _(a, out):
        early(a[0])

    @fails("cannot be part of a run-time `and`")
    def _(a, out):
        out[0] = a[0] > 0 and early(1)  # here

    @fails("cannot be assigned to")
    def _(a, out):
        set_one(a[0] + 1)  # here


def test_misused_loops():
    @fails("always true")
    def _(a, out):
        while True:  # here
            break

    @fails("step cannot be zero")
    def _(a, out):
        for i in T.serial(0, 4, 0):  # here
            out[i] = 0

    @fails("cannot `break` at run time")
    def _(a, out):
        for i in [0, 1]:
            if a[i] > 0:
                break  # here

    @fails("`break` needs an ordered loop")
    def _(a, out):
        for _ in T.grid(2, 2):
            break  # here

    @fails("2 names are given for 1 indices")
    def _(a, out):
        for i, j in T.Parallel(8):  # here
            out[i] = j

    @fails("is known only at run time")
    def _(a, out):
        for i in range(2):
            out[i] = [4, 5][i]  # here

    @fails("`raise` cannot depend on a run-time condition")
    def _(a, out):
        if a[0] < 0:
            raise ValueError  # here


def test_what_parallel_cannot_hold():
    @fails("`T.clear` cannot be inside `T.Parallel`")
    def _(a, out):
        for _ in T.Parallel(8):
            T.clear(out)  # here

    @fails("`T.Pipelined` cannot be inside `T.Parallel`")
    def _(a, out):
        for i in T.Parallel(8):
            for k in T.Pipelined(2):  # here
                out[i] = k

    @fails("must be that loop's only statement")
    def _(a, out):
        for i in T.Parallel(2):
            for j in T.Parallel(4):  # here
                out[i * 4 + j] = 0
            a[i] = 0

    @fails("of run-time extent")
    def _(a, out):
        tile = T.alloc_fragment(8, "int32")
        for i in T.Parallel(a[0]):
            tile[i] = 0  # here
