"""The kernel that writes slices of a tensor in place, on ttnn tensors."""

import ml_dtypes
import numpy as np
import pytest

from tilelang.ops.operands import Operand
from tilelang.ops.update_op import plan_update, slices_matrix, slices_order
from tilelang.targets.resolve import resolve_target

from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401

pytestmark = pytest.mark.real_stack


@pytest.mark.parametrize(("shape", "axis", "dtype"), [((2, 2, 40, 32), 2, "float32"), ((2, 40, 24), 1, "bfloat16")])
def test_only_the_slices_change(ttnn, arch, shape, axis, dtype):  # noqa: F811
    target = resolve_target({"kind": "tenstorrent", "arch": arch, "grid": [2, 1]})
    memory, random = target.backend.memory("ttnn", target.description), np.random.default_rng(0)
    places, own = np.array([33, -1, 2], np.int32), (*shape[:axis], 3, *shape[axis + 1 :])
    cache, slices = (random.normal(size=x).astype(getattr(ml_dtypes, dtype, dtype)) for x in (shape, own))
    arrays = cache, places, slices.transpose(slices_order(len(shape), axis)).reshape(slices_matrix(own, axis))
    operands = [Operand(x.shape, x.dtype.name, target.tile, at) for at, x in enumerate(arrays)]
    tensors = list(map(memory.upload, arrays))
    plan_update(*operands, axis).compile(target, None, "ttnn")(*tensors)
    np.moveaxis(cache, axis, 0)[[33, 2]] = np.moveaxis(slices, axis, 0)[[0, 2]]
    assert memory.download(tensors[0], dtype).tobytes() == cache.tobytes()
