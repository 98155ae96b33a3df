"""Which ttnn device a call with host arrays runs on, as devices are opened and closed around it."""

import gc
import runpy

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.runtime import devices
from tilelang_backends.tenstorrent.runtime.devices import default_device, is_open, open_devices

from .. import kernels
from .resident import copying, download, one_core, upload

pytestmark = pytest.mark.real_stack

ONES, SEVENS = (np.full((32, 32), value, "f") for value in (1, 7))


@pytest.fixture
def copy(ttnn, arch):
    """A kernel, in a process with no open device."""

    def close_all():
        ttnn.SetDefaultDevice(None)
        devices._own.close()
        for device in open_devices():
            ttnn.close_device(device)
        devices._own._abandoned.clear()

    close_all()
    yield tilelang.compile(copying((32, 32), "float32"), [-1], "ttnn", one_core(arch))
    close_all()


OPENERS = {
    "open_device": lambda ttnn: ttnn.open_device(device_id=0),
    "CreateDevice": lambda ttnn: ttnn.CreateDevice(0),
    "open_mesh_device": lambda ttnn: ttnn.open_mesh_device(ttnn.MeshShape(1, 1)),
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("is_ours_first", [False, True])
def test_the_programs_device_is_used_and_its_tensors_are_kept(ttnn, copy, opener, is_ours_first):
    if is_ours_first:
        np.testing.assert_array_equal(copy(ONES), ONES)
    device = OPENERS[opener](ttnn)
    theirs = upload(device, SEVENS)
    np.testing.assert_array_equal(copy(ONES), ONES)
    np.testing.assert_array_equal(download(theirs), SEVENS)
    assert open_devices() == [device]


def test_an_opener_that_was_imported_by_name(ttnn, copy, monkeypatch):
    monkeypatch.setitem(globals(), "imported", own := ttnn.open_device)
    ours = default_device()
    theirs = globals()["imported"](device_id=0)
    assert not is_open(ours) and default_device() is theirs and ttnn.open_device is own


def test_an_opener_that_we_cannot_see(ttnn, copy):
    open_device = ttnn.open_device
    copy(ONES)
    device = open_device(device_id=0)
    theirs = upload(device, SEVENS)
    np.testing.assert_array_equal(copy(ONES), ONES)
    np.testing.assert_array_equal(download(theirs), SEVENS)
    ttnn.close_device(device)
    np.testing.assert_array_equal(copy(SEVENS), SEVENS)


def test_a_device_that_the_collector_has_frozen(ttnn, copy):
    device = ttnn.open_device(device_id=0)
    gc.freeze()
    assert default_device() is device


@pytest.mark.parametrize("sets_default", [True, False])
def test_a_closed_device_is_forgotten(ttnn, arch, copy, sets_default):
    # Its global semaphores live on the device.
    func, options = kernels.gemm(64, 32, 32, (32, 32, 32), "float32"), {"pipe_global_semaphores_only": True}
    gemm = tilelang.compile(func, [-1], "ttnn", {**one_core(arch), "grid": [2, 1]}, options=options)
    device = ttnn.open_device(device_id=0)
    ttnn.SetDefaultDevice(device)
    assert (gemm(np.ones((64, 32), "f"), ONES) == 32).all()
    ttnn.close_device(device)
    device = ttnn.open_device(device_id=0)
    if sets_default:
        ttnn.SetDefaultDevice(device)
    assert (gemm(np.ones((64, 32), "f"), SEVENS) == 7 * 32).all()
    assert list(gemm._executable._fast.built) == [device.id()]
    ttnn.close_device(device)
    np.testing.assert_array_equal(copy(SEVENS), SEVENS)  # on a device of our own


def test_a_tensor_of_a_closed_device_is_refused(ttnn, copy):
    device = ttnn.open_device(device_id=0)
    stale = upload(device, SEVENS)
    ttnn.close_device(device)
    again = ttnn.open_device(device_id=0)
    with pytest.raises(ValueError, match="parameter X is a ttnn tensor whose device has been closed"):
        copy(stale)
    assert is_open(again) and not is_open(device)


def test_an_export_uses_the_programs_device(ttnn, copy, tmp_path, capsys):
    copy.export(tmp_path, ONES)
    theirs = upload(ttnn.open_device(device_id=0), SEVENS)
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
    assert exit_info.value.code == 0 and "Y agrees" in capsys.readouterr().out
    np.testing.assert_array_equal(download(theirs), SEVENS)
