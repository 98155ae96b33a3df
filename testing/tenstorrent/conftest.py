import importlib.util
import os

import pytest

from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device, has_card


@pytest.fixture(scope="session")
def ttnn():
    """Skips without the real stack, or fails where TILELANG_REQUIRE_REAL_STACK says that it must be there."""
    give_up = pytest.fail if os.environ.get("TILELANG_REQUIRE_REAL_STACK") else pytest.skip
    if importlib.util.find_spec("ttnn") is None:
        give_up("ttnn is not installed")
    if not has_card() and not os.environ.get("TT_METAL_SIMULATOR"):
        give_up("there is no Tenstorrent card, and TT_METAL_SIMULATOR is not set")
    return importlib.import_module("ttnn")


@pytest.fixture
def device(ttnn):
    return default_device()


@pytest.fixture(scope="session")
def arch(ttnn):
    return chip_of(default_device())
