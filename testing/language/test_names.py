import pytest

import tilelang
import tilelang.language as T
from tilelang.layout import make_swizzled_layout

from .helpers import fails, gives, refused


def test_every_exported_name_exists():
    assert set(T.__all__) <= set(vars(T))
    assert set(tilelang.layout.__all__) <= set(vars(tilelang.layout))


@pytest.mark.filterwarnings("error")
def test_hints_change_nothing():
    @gives([1, 2], [1, 2])
    def _(a, out):
        tile = T.alloc_shared(2, "int32")
        T.annotate_layout({tile: make_swizzled_layout(tile)})
        T.annotate_layout({tile: T.Fragment(tile.shape, forward_thread_fn=lambda i: i).replicate(2)})
        T.use_swizzle(10, enable=True)
        T.assume(a[0] > 5)
        T.set_max_nreg(24, 0)
        T.copy(a, tile, coalesced_width=2, disable_tma=True)
        T.ptx_wait_group(0)
        T.copy(tile, out)


@pytest.mark.parametrize(
    "name",
    ["float6_e2m3fn", "float6_e2m3fnx2", "__fns"],
)
def test_unsupported_names(name):
    @fails(f"`T.{name}` is not supported")
    def _(a, out):
        getattr(T, name)  # here


@pytest.mark.parametrize("name", ["alloc_barrier", "tma_copy", "wgmma_gemm", "address_of", "tvm_mma_sync", "ws"])
def test_gpu_names(name):
    with refused(f"`T.{name}` is for GPUs only"):
        getattr(T, name)  # here


def test_unknown_names():
    @fails("did you mean `T.alloc_shared`?")
    def _(a, out):
        T.aloc_shared(4, "int32")  # here

    assert not hasattr(T, "aloc_shared")


def test_wrong_arguments():
    @fails("unexpected keyword argument 'axis'")
    def _(a, out):
        T.reduce_sum(a, out, axis=0)  # here

    @fails("`prelude=` is for GPUs only")
    def _(a, out):
        T.Kernel(1, prelude="")  # here


def test_statements_need_a_kernel_and_a_launch():
    with refused("works only inside a kernel"):
        T.alloc_shared(4, "int32")  # here
    with refused("must be inside a launch"):

        @T.prim_func
        def main(a: T.Tensor(4)):
            a[T.get_thread_binding()] = 1  # here


def test_parameters_need_annotations():
    with refused("neither a tensor nor a dtype"):

        @T.prim_func
        def main(a):  # here
            pass


@pytest.mark.parametrize("decorator", [T.prim_func, tilelang.jit])
def test_source_must_be_readable(decorator):
    scope = {"T": T}
    exec("def main():\n    with T.Kernel(1): pass", scope)
    with pytest.raises(tilelang.CompileError, match="cannot read the source of `main`"):
        decorator(scope["main"])
