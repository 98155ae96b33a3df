import pytest

from .support import TARGETS


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(params=["reference", "cpu"])
def host(request):
    """The targets that run every kernel."""
    return request.param
