"""The op table's rows for tile IR: the checks and meanings behind the classes of `tile`."""

from typing import Any

import numpy as np

from . import nodes, ops
from .nodes import Region
from .ops import Op, Use


def _check_transfer(src: Region, dst: Region, **_: Any) -> None:
    ops.COPY.check(src=src, dst=dst)
    if nodes.dtype_of(src) != nodes.dtype_of(dst):
        raise ValueError(f"moving {src.source.name} to {dst.source.name} would convert its dtype")


def _transfer(src: np.ndarray, dst: np.ndarray, **_: Any) -> np.ndarray:
    return src.reshape(dst.shape)


def _combined(src: np.ndarray, dst: np.ndarray, combine: str, **_: Any) -> np.ndarray:
    return ops.REDUCTIONS[combine].combine(dst, src.reshape(dst.shape))


def _check_product(a: Region, b: Region, dst: Region, transpose_a: bool, transpose_b: bool, **_: Any) -> None:
    m, k = nodes.static_shape(a.source)[-2:][:: -1 if transpose_a else 1]
    depth, n = nodes.static_shape(b.source)[-2:][:: -1 if transpose_b else 1]
    if k != depth or (m, n) != nodes.static_shape(dst.source)[-2:]:
        raise ValueError(f"({m}, {k}) @ ({depth}, {n}) does not give {dst.source.name}")


def _product(dst: np.ndarray, addend: np.ndarray | None = None, **factors: Any) -> np.ndarray:
    return ops.GEMM.meaning(c=dst if addend is None else addend, clear_accum=addend is None, **factors)


def _check_reduction(src: Region, dst: Region, dim: int, **_: Any) -> None:
    shape = nodes.static_shape(src.source)
    if nodes.static_shape(dst.source) != (*shape[:dim], 1, *shape[dim + 1 :]):
        raise ValueError(f"reducing {src.source.name} along dim {dim} does not give {dst.source.name}")


def _reduction(src: np.ndarray, dst: np.ndarray, kind: str, dim: int, batch: int) -> np.ndarray:
    return ops.REDUCE.meaning(src, dst, kind, dim, clear=True, nan_propagate=False)


def _check_scan(src: Region, dst: Region, **_: Any) -> None:
    if (nodes.static_shape(src.source), nodes.dtype_of(src)) != (
        nodes.static_shape(dst.source),
        nodes.dtype_of(dst),
    ):
        raise ValueError(f"a scan of {src.source.name} does not give {dst.source.name}")


_MOVE = {"src": Use.READ, "dst": Use.WRITE}
_UPDATE = {"src": Use.READ, "dst": Use.UPDATE}
_FACTORS = {"a": Use.READ, "b": Use.READ, "dst": Use.WRITE}
_TRANSPOSES = ("transpose_a", "transpose_b")
LOAD = Op("tl.load", _MOVE, ("ragged_axes", "fills_padding", "unseen_axes"), check=_check_transfer, meaning=_transfer)
STORE = Op("tl.store", _MOVE, ("ragged_axes",), check=_check_transfer, meaning=_transfer)
ATOMIC_STORE = Op("tl.atomic_store", _UPDATE, ("ragged_axes", "combine"), check=_check_transfer, meaning=_combined)
CARRY = Op("tl.carry", _MOVE, check=_check_transfer, meaning=_transfer)
REDUCE = Op("tl.tile_reduce", _MOVE, ("kind", "dim", "batch"), check=_check_reduction, meaning=_reduction)
SCAN = Op("tl.tile_scan", _MOVE, ops.SCAN.attributes, check=_check_scan, meaning=ops.SCAN.meaning)
MATMUL = Op("tl.tile_matmul", _FACTORS, _TRANSPOSES, check=_check_product, meaning=_product)
GEMM = Op("tl.tile_gemm", {**_FACTORS, "addend": Use.READ}, _TRANSPOSES, check=_check_product, meaning=_product)
