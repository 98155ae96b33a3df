"""No test sees the user's cache or options, not even one that compiles while it is collected."""

import signal
import tempfile

import pytest


def pytest_configure(config):
    patch, folder = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="tilelang-cache-")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("TILELANG_CACHE_DIR", folder.name)
    patch.setenv("TILELANG_DISABLE_CACHE", "1")  # some tests replace parts of the compiler
    patch.delenv("TILELANG_COMPILER_OPTIONS", raising=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore Ctrl-C


@pytest.fixture(params=["reference", "cpu", "tenstorrent"])
def where(request):
    """The keywords that say where a kernel runs. `tenstorrent/test_real_kernels.py` makes that the real stack."""
    return {"target": request.param}


@pytest.fixture(params=["reference", "cpu", "tenstorrent", "tinytpu"])
def anywhere(request):
    """As `where`, for a kernel that TinyTPU can run too."""
    return {"target": request.param}
