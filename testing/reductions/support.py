"""What each target accepts, read from the table in docs/reductions.md, and the check of that."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tilelang.ir.numbers import numpy_dtype

from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_close

TARGETS = ("reference", "cpu", "tenstorrent", "tinytpu")
FLOATS = ("bfloat16", "float16", "float32")
INTEGERS = ("int8", "int32", "uint32")
DTYPES = (*FLOATS, *INTEGERS)

_GROUPS = {"all": DTYPES, "floats": FLOATS, "integers": INTEGERS, "none": ()}


def _read_table():
    page = (Path(__file__).parents[2] / "docs" / "reductions.md").read_text()
    section = page.partition("## What each target runs")[2].partition("\n## ")[0]
    (_, *targets), _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in re.findall(r"^\|.*", section, re.M)
    )
    return {
        (feature.strip("` "), target.strip("`")): {
            dtype for word in cell.split(", ") for dtype in _GROUPS.get(word, [word])
        }
        for features, *cells in rows
        for feature in features.split(", ")
        for target, cell in zip(targets, cells, strict=True)
    }


ACCEPTS = _read_table()
FEATURES = sorted({feature for feature, _ in ACCEPTS})


def accepts(target, feature, dtype):
    return dtype in ACCEPTS[feature, target]


def sample(shape, dtype, seed=0):
    """Integers span their whole range. Floats lean positive, so that sums are well conditioned."""
    rng = np.random.default_rng(seed)
    if "float" in dtype:
        return rng.uniform(-1, 2, shape).astype(numpy_dtype(dtype))
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def wide(array):
    return array.astype(np.float64 if "float" in array.dtype.name else np.int64)


def total_dtype(dtype):
    """The dtype in which a kernel would sum."""
    return "int32" if dtype == "int8" else dtype


def run(func, target, *inputs):
    """The outputs, which are the parameters after `inputs`."""
    outputs = tilelang.compile(func, list(range(len(inputs), len(func.params))), target=target)(*inputs)
    return outputs if isinstance(outputs, list) else [outputs]


def check(target, feature, func, inputs, *expected):
    """A case that the table lists must be right, and any other refused at a line of the kernel."""
    if not accepts(target, feature, inputs[0].dtype.name):
        with pytest.raises(tilelang.CompileError, match=r"at .*testing.reductions.\w+\.py:\d+"):
            run(func, target, *inputs)
        return
    for found, wanted in zip(run(func, target, *inputs), expected, strict=True):
        assert_right(found, wanted, target)


def assert_right(found, expected, target):
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(found.dtype).reshape(found.shape)
    if "float" not in found.dtype.name:
        np.testing.assert_array_equal(found, expected)
    elif found.itemsize == 2:
        assert_close(found, expected, SIXTEEN_BIT)
    else:
        assert_close(found, expected, TF32 if target == "tenstorrent" else FLOAT32)
