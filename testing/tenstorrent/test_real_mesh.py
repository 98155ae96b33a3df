"""Two chips. TT-Metal reads its cluster once, so these need their own process, with two_wormholes.yaml or an n300."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.runtime.devices import chip_of

from .resident import download, one_core, upload

pytestmark = pytest.mark.real_stack

X = np.arange(64 * 32, dtype="f").reshape(64, 32)


@pytest.fixture
def mesh(ttnn):
    if ttnn.GetNumAvailableDevices() < 2:
        pytest.skip("there is only one chip")
    yield (mesh := ttnn.open_mesh_device(ttnn.MeshShape(1, 2)))
    ttnn.SetDefaultDevice(None)
    for each in [*mesh.get_submeshes(), mesh]:
        ttnn.close_mesh_device(each)


@pytest.fixture
def add(mesh):
    @T.prim_func
    def add(A: T.Tensor((32, 32)), B: T.Tensor((32, 32)), Y: T.Tensor((32, 32))):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = A[i, j] + B[i, j]

    return tilelang.compile(add, [-1], "ttnn", one_core(chip_of(mesh)))


def test_each_chip_works_on_its_part(ttnn, mesh, add):
    halves = ttnn.Tensor(X, ttnn.float32, mesh_mapper=ttnn.shard_tensor_to_mesh_mapper(mesh, 0))
    split, ones = ttnn.to_device(halves.to(ttnn.TILE_LAYOUT), mesh), upload(mesh, np.ones((32, 32), "f"))
    np.testing.assert_array_equal(add(X[:32], X[32:]), X[:32] + X[32:])  # host arrays run on the open mesh
    result = add(ones, split)
    np.testing.assert_array_equal(np.vstack([download(part) for part in ttnn.get_device_tensors(result)]), X + 1)
    assert str(result.tensor_topology().placements()) == str(split.tensor_topology().placements())
    with pytest.raises(ValueError, match="parameter B is a ttnn tensor that is on only some chips of its mesh"):
        add(ones, ttnn.get_device_tensors(split)[1])


def test_several_open_devices(ttnn, mesh, add):
    first, second = mesh.create_submeshes(ttnn.MeshShape(1, 1))
    a, b = upload(first, X[:32]), upload(second, X[32:])
    with pytest.raises(ValueError, match="parameter B is on another device than A"):
        add(a, b)
    with pytest.raises(RuntimeError, match="3 ttnn devices are open, and none is the default"):
        add(X[:32], X[32:])
    ttnn.SetDefaultDevice(second)
    np.testing.assert_array_equal(add(X[:32], X[32:]), X[:32] + X[32:])
    assert (first.num_program_cache_entries(), second.num_program_cache_entries()) == (0, 1)
    np.testing.assert_array_equal(download(b), X[32:])
