"""Which 8-bit floats the device has. Programs ask because some of AMD's GPUs have other ones."""

from typing import Any

from .scalar import DType

_FORMATS = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> DType:
    if fp8_format not in _FORMATS:
        raise ValueError(f"fp8_format must be 'e4m3' or 'e5m2', not {fp8_format!r}")
    return DType(_FORMATS[fp8_format])


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()
