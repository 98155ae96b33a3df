import pytest

import tilelang


@pytest.fixture(params=["reference", "cpu"])
def build(request):
    """Compiles a kernel whose last parameter is its output, for each target that runs the whole language."""
    return lambda func, out_idx=-1: tilelang.compile(func, out_idx, target=request.param)
