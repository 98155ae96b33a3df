"""Layouts for `T.annotate_layout`. They describe GPU memory, so here they are accepted and have no effect."""

from typing import Any as _Any

from .language import Fragment, Layout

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


def _layout(*args: _Any, **kwargs: _Any) -> Layout:
    return Layout()


def _fragment(*args: _Any, **kwargs: _Any) -> Fragment:
    return Fragment()


make_linear_layout = make_swizzled_layout = _layout
make_full_bank_swizzled_layout = make_half_bank_swizzled_layout = make_quarter_bank_swizzled_layout = _layout
make_tcgen05mma_swizzled_layout = make_volta_swizzled_layout = make_wgmma_swizzled_layout = _layout
make_gemm_fragment_8x8 = make_gemm_fragment_8x8_transposed = make_fully_replicated_layout_fragment = _fragment
