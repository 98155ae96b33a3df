"""Unpacks narrow integers from wider ones, inside a kernel. The names are those that existing kernels import.

Each function makes a converter of `(nbit, val, pos, dtype)`, which gives field number `pos` of `val` as `dtype`.
Fields have `nbit` bits, and the first is the lowest.
"""

from collections.abc import Callable
from typing import Any

from . import language as T
from .language.statements.builder import refusal

_Converter = Callable[[int, Any, Any, Any], Any]


def _converter(storage: str, meaning: Callable[[Any, int], Any]) -> _Converter:
    def convert(nbit: int, val: Any, pos: Any, dtype: Any) -> Any:
        if val.dtype != storage:
            raise refusal(f"this converter unpacks {storage}, not {val.dtype}")
        wide = T.cast(val, "int64" if val.dtype.bits > 32 else "int32")
        return T.cast(meaning((wide >> pos * nbit) & (2**nbit - 1), 2 ** (nbit - 1)), dtype)

    return convert


def _tir_packed_to_unsigned_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Converter:
    """Fields are unsigned."""
    return _converter(f"{storage_type}{storage_nbit}", lambda field, _half: field)


def _tir_packed_to_signed_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Converter:
    """Fields are offset by half their range."""
    return _converter(f"{storage_type}{storage_nbit}", lambda field, half: field - half)


def _tir_packed_int_to_int_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Converter:
    """Fields are in two's complement."""
    return _converter(f"{storage_type}{storage_nbit}", lambda field, half: (field ^ half) - half)
