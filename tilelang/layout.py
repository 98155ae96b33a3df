"""Layouts for `T.annotate_layout`. The swizzles describe a GPU's own memories, and have no effect here."""

from typing import Any as _Any

from .language import Fragment, Layout
from .language.layouts import OnChipLayout as _OnChipLayout

__all__ = [
    "Fragment",
    "Layout",
    "make_full_bank_swizzled_layout",
    "make_fully_replicated_layout_fragment",
    "make_gemm_fragment_8x8",
    "make_gemm_fragment_8x8_transposed",
    "make_half_bank_swizzled_layout",
    "make_linear_layout",
    "make_quarter_bank_swizzled_layout",
    "make_swizzled_layout",
    "make_tcgen05mma_swizzled_layout",
    "make_volta_swizzled_layout",
    "make_wgmma_swizzled_layout",
]


def make_linear_layout(buffer_or_load_or_region: _Any) -> Layout:
    """Row-major order."""
    return Layout(getattr(buffer_or_load_or_region, "shape", ()), lambda *position: position)


make_swizzled_layout = _OnChipLayout
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_quarter_bank_swizzled_layout = _OnChipLayout
make_tcgen05mma_swizzled_layout = make_volta_swizzled_layout = make_wgmma_swizzled_layout = _OnChipLayout
make_gemm_fragment_8x8 = make_gemm_fragment_8x8_transposed = make_fully_replicated_layout_fragment = Fragment
