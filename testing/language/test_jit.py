from dataclasses import dataclass

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import jit, refused
from .kernels import matmul

OFFSET = 0


@jit
def halve(x, step=4):
    n = T.const("n")
    x: T.Tensor((n,), T.float32)
    y = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, step)) as part:
        for i in T.Parallel(step):
            y[part * step + i] = x[part * step + i] / 2
    return y


def floats(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_lazy():
    calls = []

    @tilelang.jit(out_idx=[-1], target="reference")
    def make(n, block=32):
        calls.append(n)
        return matmul(n, n, n, block)

    kernel = make(4)
    assert kernel is make(n=4, block=32) is make.compile(4)
    assert calls == [4]
    assert kernel is not make(8)
    assert kernel(np.eye(4, dtype="float16"), np.ones((4, 4), "float16")).tolist() == [[1] * 4] * 4
    assert make.get_kernel_source(4) == kernel.get_kernel_source()


def test_eager():
    for n in (6, 9):
        assert halve(floats(n)).tolist() == (floats(n) / 2).tolist()
    assert halve.compile(n=6) is halve.compile(floats(6)) is not halve.compile(n=6, step=2)
    assert [p.name for p in halve.get_tir(n=6).params] == ["x", "y"]
    assert [k.params[0].shape for k in halve.par_compile([{"n": 3}, (floats(5),)])] == [(3,), (5,)]


def test_eager_with_torch():
    torch = pytest.importorskip("torch")
    assert torch.equal(halve(torch.ones(3)), torch.full((3,), 0.5))


def test_outputs_come_back_as_returned():
    @jit
    def split(x: T.Tensor, scale: T.float32):
        rows, cols = x.shape
        first, last = T.empty(rows, dtype=x.dtype), T.empty(rows, 1, dtype="int32")
        with T.Kernel(rows) as row:
            first[row], last[row, 0] = x[row, 0] * scale, x[row, cols - 1]
        return last, first

    result = split(floats(2, 3), 2.0)
    assert isinstance(result, tuple)
    assert [part.tolist() for part in result] == [[[2], [5]], [0, 6]]
    assert split.compile(floats(2, 3), 1.0) is split.compile(floats(2, 3), 5.0)


def test_dynamic_sizes_compile_once():
    @jit
    def twice(x):
        n = T.dynamic("n")
        x: T.Tensor[[n], T.float32]
        size = n * 2
        y = T.empty(size)
        with T.Kernel(size) as i:
            y[i] = x[i % n]
        return (y,)

    assert twice(floats(2))[0].tolist() == [0, 1, 0, 1]
    assert twice.compile(floats(2)) is twice.compile(floats(7)) is twice.compile()


def test_const_sizes_are_python_integers():
    @jit
    def add(x, y, bias=None):
        m, n = T.const("m n")
        x: T.Tensor((m * 2,))
        y: T.Tensor((m, n))
        bias: T.Tensor((1,))
        scale = n**-0.5
        with T.Kernel(m) as i:
            x[i] = scale + (0 if bias is None else bias[0])

    x = floats(2)
    assert add(x, floats(1, 4)) is None
    assert x.tolist() == [0.5, 1]
    add(x, floats(1, 4), floats(1) + 2)
    assert x.tolist() == [2.5, 1]


def test_a_changed_closure_or_global_is_seen(monkeypatch):
    @dataclass
    class Settings:
        factor: int

    width, settings = 128, Settings(1)

    @T.macro
    def value():
        return OFFSET * settings.factor

    @jit
    def make():
        out = T.empty(width, "int32")
        with T.Kernel(1):
            T.fill(out, value())
        return out

    assert make().tolist() == [0] * 128
    width = 256
    assert make().tolist() == [0] * 256
    monkeypatch.setitem(globals(), "OFFSET", 3)
    assert make()[0] == 3
    settings.factor = 2
    assert make()[0] == 6


def test_a_global_only_in_an_annotation_is_seen(monkeypatch):
    @jit
    def clear(x):
        x: T.Tensor(OFFSET + 1)
        with T.Kernel(1):
            T.clear(x)

    assert clear.compile().params[0].shape == (1,)
    monkeypatch.setitem(globals(), "OFFSET", 3)
    assert clear.compile().params[0].shape == (4,)


def test_state_that_cannot_be_watched_is_traced_each_time():
    table = np.array([1])

    @jit
    def make():
        out = T.empty(1, "int32")
        with T.Kernel(1):
            out[0] = table[0]
        return out

    assert make.compile() is make.compile()
    table[0] = 2
    assert make()[0] == 2


def test_a_global_read_by_name_is_seen(monkeypatch):
    make = jit(lambda: matmul(4 + globals()["OFFSET"], 4, 4))
    assert make().params[0].shape == (4, 4)
    monkeypatch.setitem(globals(), "OFFSET", 3)
    assert make().params[0].shape == (7, 4)


def test_equal_arguments_of_different_types_differ():
    @jit
    def make(value):
        out = T.empty(1)
        with T.Kernel(1):
            out[0] = value
        return out

    assert [np.signbit(make(zero)[0]) for zero in (0, -0.0, 0.0)] == [False, True, False]


def test_the_default_target_is_read_at_each_call(monkeypatch):
    make = tilelang.jit(lambda: matmul(4, 4, 4))
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "reference")
    reference = make()
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "cpu")
    assert make().get_kernel_source() != reference.get_kernel_source()


def test_debug_files(tmp_path):
    kernel = tilelang.jit(matmul(4, 4, 4), target="reference", debug_root_path=tmp_path)()
    assert next(tmp_path.glob("main_*.txt")).read_text() == kernel.get_kernel_source()


def test_wrong_calls():
    with pytest.raises(ValueError, match="`x` must have 1 axes"):
        halve(floats(2, 2))
    with pytest.raises(ValueError, match="x must have dtype float32"):
        halve(np.zeros(2, "int8"))
    with pytest.raises(TypeError, match=r"no parameter or .* size `stride`"):
        halve(floats(2), stride=1)
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        halve(n=2)


def test_refused_eager_functions():
    @jit
    def unknown_size(x):
        n = T.const("n")  # here
        x: T.Tensor((n * 2,))

    @jit
    def forgets():
        T.empty(4)  # here

    @jit
    def returns_an_input(x: T.Tensor(2)):
        return x  # here

    @jit
    def undeclared(x):
        with T.Kernel(1):
            x[0] = 1  # here

    @tilelang.jit(out_idx=-1, target="reference")
    def both():  # here
        return T.empty(4)

    with refused("no tensor argument gives the size `n`"):
        unknown_size(floats(2))
    with refused("never returned"):
        forgets()
    with refused("only tensors made by `T.empty`"):
        returns_an_input(floats(2))
    with refused("which has no annotation"):
        undeclared(floats(2))
    with refused("`out_idx` cannot be combined with `T.empty`"):
        both()


def test_a_lazy_function_must_return_its_kernel():
    @jit
    def forgets():  # here
        matmul(4, 4, 4)

    with refused("returned NoneType"):
        forgets()
