import pytest

from tilelang_backends.tinytpu.mapper import tiling


@pytest.fixture
def brief_search(monkeypatch):
    """For tests of what is computed: they need a program, not the fastest one."""
    tiling.map_layer.cache_clear()
    monkeypatch.setattr(tiling, "FULL_EFFORT", 0)
    monkeypatch.setattr(tiling, "_MOST_REHEARSALS", 0)
    yield
    tiling.map_layer.cache_clear()
