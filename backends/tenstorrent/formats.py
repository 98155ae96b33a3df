"""The number formats of a Tensix core, as operations on float32 arrays. An integer keeps its bits in one."""

import numpy as np

FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")

# The format of L1 and DRAM that holds each dtype. ttnn has no float16, and a bool is 0.0 or 1.0.
STORAGE = {
    "bfloat16": "bfloat16",
    "float16": "float32",
    "float32": "float32",
    "bool": "bfloat16",
    "uint32": "uint32",
}
STORAGE |= dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32"), "int32")

_LEAST_NORMAL = np.float32(2.0**-126)


def kind_of(dtype: str) -> str:
    """How DST holds a dtype: as a "float", an "int32" or a "uint32"."""
    return "float" if "float" in STORAGE[dtype] else STORAGE[dtype]


def page_bytes(storage: str, tile: int) -> int:
    return (2 if storage == "bfloat16" else 4) * tile * tile


def truncate(values: np.ndarray, mantissa_bits: int) -> np.ndarray:
    mask = np.uint32(0xFFFFFFFF << (23 - mantissa_bits) & 0xFFFFFFFF)
    return (values.view(np.uint32) & mask).view(np.float32)


def through_source_register(values: np.ndarray) -> np.ndarray:
    """SrcA and SrcB are 19 bits wide (tf32), and hold no subnormals."""
    return truncate(np.where(np.abs(values) < _LEAST_NORMAL, np.float32(0), values), 10)


def round_to_bfloat16(values: np.ndarray) -> np.ndarray:
    """As the packer rounds: ties go away from zero, -0 becomes 0 and NaN becomes an infinity."""
    numbers = np.where(np.isnan(values), np.float32(np.inf), values)
    return truncate((numbers.view(np.uint32) + np.uint32(0x8000)).view(np.float32), 7) + np.float32(0)


def multiplier_passes(src_a: np.ndarray, src_b: np.ndarray, fidelity: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of factors whose products add up to what the 5-bit by 7-bit multiplier gives at a fidelity."""
    if fidelity == "LoFi":
        return [(truncate(src_a, 4), truncate(src_b, 6))]
    if fidelity == "HiFi2":
        return [(truncate(src_a, 9), truncate(src_b, 6))]
    if fidelity == "HiFi4":
        return [(truncate(src_a, 9), src_b)]
    high = truncate(src_b, 6)
    # An infinity has no low part, and must not meet another's zero low part either.
    low = np.where(np.isfinite(src_b), src_b - high, np.float32(0))
    return [
        (truncate(src_a, 9), high),
        (np.where(np.isfinite(src_a), truncate(src_a, 4), np.float32(0)), low),
    ]
