"""Helpers for the tests of kernels. Those that need pytest import it when they are used."""

import importlib
import importlib.util
import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .host.cache.store import disable_cache, enable_cache, is_cache_enabled
from .profiler.closeness import assert_close
from .targets.resolve import has_stand_in_for_cuda
from .tensors import as_array

__all__ = [
    "default_target_is_cutedsl",
    "main",
    "requires_ascend",
    "requires_cdna",
    "requires_cuda",
    "requires_cuda_compute_version",
    "requires_cuda_compute_version_eq",
    "requires_cuda_compute_version_ge",
    "requires_cuda_compute_version_gt",
    "requires_cuda_compute_version_le",
    "requires_cuda_compute_version_lt",
    "requires_cuda_or_cdna",
    "requires_cutedsl",
    "requires_gfx950",
    "requires_llvm",
    "requires_metal",
    "requires_package",
    "requires_rocm",
    "set_random_seed",
    "torch_assert_close",
    "without_kernel_cache",
]


def main() -> None:
    """Runs pytest on the calling file, with the command line's arguments, and exits."""
    pytest = importlib.import_module("pytest")
    sys.exit(pytest.main([inspect.stack(0)[1].filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    """Seeds Python's, NumPy's and torch's generators."""
    random.seed(seed)
    np.random.seed(seed)
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch").manual_seed(seed)


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 0.01,
    atol: float = 0.001,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = False,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Raises AssertionError if the shapes differ, or more than `max_mismatched_ratio` of the elements do.

    It takes NumPy arrays too. Only dense host tensors can be compared, so device and layout always agree.
    """
    if check_dtype and (dtype_a := as_array(tensor_a).dtype) != (dtype_b := as_array(tensor_b).dtype):
        raise AssertionError(f"{base_name} has the dtype {dtype_a}, and {ref_name} {dtype_b}")
    if check_stride and tensor_a.stride() != tensor_b.stride():
        raise AssertionError(f"{base_name} has the strides {tensor_a.stride()}, and {ref_name} {tensor_b.stride()}")
    count = assert_close(tensor_a, tensor_b, rtol, atol, max_mismatched_ratio, equal_nan, base_name)
    if verbose:
        print(f"{count} elements of {base_name} differ from {ref_name}")
    return True


@dataclass(frozen=True)
class _Requirement:
    """Decorates a test, which is skipped unless this is met."""

    is_met: Callable[[], bool]
    reason: str

    def __call__(self, test: Any = None) -> Any:
        return self if test is None else self.marks()[0](test)

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        """For `pytestmark`, or `pytest.param`. What can be compiled can also be run, so the argument has no effect."""
        return [importlib.import_module("pytest").mark.skipif(not self.is_met(), reason=self.reason)]


def requires_package(*names: str) -> _Requirement:
    missing = [name for name in names if not _is_installed(name)]
    return _Requirement(lambda: not missing, f"needs the package {', '.join(missing)}")


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:  # its parent is missing
        return False


requires_cuda = _Requirement(has_stand_in_for_cuda, "this compiler has no CUDA target; see `tilelang run`")
requires_cuda_or_cdna = requires_cuda
requires_rocm = requires_cdna = requires_gfx950 = _Requirement(lambda: False, "this compiler has no ROCm target")
requires_metal = _Requirement(lambda: False, "this compiler has no Metal target")
requires_ascend = _Requirement(lambda: False, "this compiler has no Ascend target")
requires_cutedsl = _Requirement(lambda: False, "this compiler has no CuTeDSL target")
requires_llvm = _Requirement(lambda: True, "LLVM comes with TVM")


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> _Requirement:
    """A GPU's generation says nothing of what a target can run. The compiler refuses what it cannot, by name."""
    return requires_cuda


requires_cuda_compute_version_ge = requires_cuda_compute_version_gt = requires_cuda_compute_version
requires_cuda_compute_version_le = requires_cuda_compute_version_lt = requires_cuda_compute_version
requires_cuda_compute_version_eq = requires_cuda_compute_version


def default_target_is_cutedsl() -> bool:
    return False


@contextmanager
def without_kernel_cache() -> Iterator[None]:
    was_enabled = is_cache_enabled()
    disable_cache()
    try:
        yield
    finally:
        if was_enabled:
            enable_cache()
