"""Upstream's helpers that tune or choose code for a GPU. None has an effect here."""

from types import SimpleNamespace
from typing import Any

from ..carver.arch import driver
from ..targets.resolve import Target, resolve_target


def unchanged(value: Any, *_: Any, **_options: Any) -> Any:
    return value


def get_swizzle_layout(row_idx: Any, col_idx: Any, *_: Any, **_options: Any) -> tuple[Any, Any]:
    return row_idx, col_idx


def is_such_a_gpu(_target: Any = None) -> bool:
    return False


class _AsTvmTarget(Target):
    """Programs ask which maker's GPU it is, by TVM's names."""

    @property
    def kind(self) -> SimpleNamespace:
        return SimpleNamespace(name=self.backend.kind)

    @property
    def attrs(self) -> dict[str, Any]:
        return {"thread_warp_size": driver.get_cuda_device_properties().warp_size}


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """Something that `compile` takes as its target."""
    resolved = resolve_target(target)
    return _AsTvmTarget(**vars(resolved)) if return_object or target in (None, "auto") else target


def get_target_compute_version(target: Any = None) -> str:
    return "{}.{}".format(*driver.CAPABILITY)


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor = compute_version.split(".")[:2]
    return int(major), int(minor)
