"""Copies of tensors, each of which can tell whether its tensor has changed since."""

import ctypes
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import numpy as np
import torch

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LEAST_MARKED_BYTES = 1 << 16  # a smaller tensor is compared in a few microseconds

_snapshots: WeakValueDictionary[int, "Snapshot"] = WeakValueDictionary()
_marks: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


class Snapshot:
    """`copy` is what `tensor()` held. A sparse tensor, or another that is not plain, is never taken to be current.

    One that `only_watches` makes no `copy` that it can do without. A write of the same values may count as a change.
    """

    def __init__(self, tensor: torch.Tensor, only_watches: bool = False) -> None:
        self.tensor = ref(tensor)
        self.copy: Any = None if only_watches else tensor
        self._layout = self._mark = self._bytes = None
        if _is_plain(tensor):
            self._layout, self._bytes = _layout(tensor), _few_bytes(tensor)
            self._mark = None if self._bytes else _mark(tensor)
            if not (only_watches and (self._mark or self._bytes)):
                with torch.inference_mode(False):
                    self.copy = tensor.detach().clone()

    def is_current(self) -> bool:
        tensor = self.tensor()
        if tensor is not None and tensor.is_meta:
            return tensor is self.copy
        if tensor is None or not _is_plain(tensor) or _layout(tensor) != self._layout:
            return False
        if self._bytes:
            return self._bytes == _few_bytes(tensor)
        if self._mark is None or self._mark != _current_mark(tensor):
            if self.copy is None or not _have_same_bits(tensor, self.copy):
                return False
            self._mark = _mark(tensor)
        return True

    def restore(self) -> bool:
        """Undoes any change to the tensor's elements, and says whether there was one."""
        tensor = self.tensor()
        if tensor is None or self._layout is None or _layout(tensor) != self._layout or self.is_current():
            return False
        tensor.data.copy_(self.copy)
        return True

    def equals(self, other: "Snapshot") -> bool:
        if self._layout is None or other._layout is None:
            return False
        return self is other or _have_same_bits(self.copy, other.copy)


def snapshot_of(tensor: torch.Tensor) -> Snapshot:
    """Models and their variants share one copy of a weight."""
    snapshot = _snapshots.get(id(tensor))
    if snapshot is None or not snapshot.is_current():
        snapshot = _snapshots[id(tensor)] = Snapshot(tensor)
    return snapshot


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_dense and tensor.is_cpu and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _layout(tensor: torch.Tensor) -> Any:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.requires_grad


def _few_bytes(tensor: torch.Tensor) -> bytes | None:
    """Those of a small tensor that lies in one piece. This takes a tenth of the time that NumPy's view of it does."""
    is_plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    if is_plain and tensor.nbytes < _LEAST_MARKED_BYTES and (start := tensor.const_data_ptr()):
        return ctypes.string_at(start, tensor.nbytes) if tensor.untyped_storage().nbytes() else None
    return None


def _have_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype == b.dtype and np.array_equal(_bits(a), _bits(b))


def _bits(tensor: torch.Tensor) -> np.ndarray:
    plain = tensor.detach().resolve_conj().resolve_neg()
    real = torch.view_as_real(plain) if plain.is_complex() else plain
    return real.view(_BITS[real.element_size()]).numpy()


def _mark(tensor: torch.Tensor) -> Any:
    """Equal to a later `_current_mark` only if nothing wrote to the tensor between them. None if that cannot be told.

    A lazy clone flags a storage as copy-on-write, and torch clears the flag whenever it hands out a pointer to write
    through. The clone is dropped at once, so the storage is never copied, and keeps its address.
    """
    if tensor.nbytes >= _LEAST_MARKED_BYTES and not torch._C._is_cow_tensor(tensor):
        storage = tensor.untyped_storage()
        _marks.pop(storage, None)
        # Any other holder may be a NumPy array or a DLPack capsule, which has its pointer already.
        if tensor._use_count() == 1 and torch._C._storage_Use_Count(storage._cdata) <= 2:
            # torch 2.13 corrupts a flagged storage that grows. One that NumPy has seen refuses to grow instead.
            torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
            with suppress(RuntimeError):  # torch does not own the memory: it is NumPy's, a file's, or shared
                torch._lazy_clone(tensor.detach())
                _marks[storage] = object()
    return _current_mark(tensor)


def _current_mark(tensor: torch.Tensor) -> Any:
    mark = _marks.get(tensor.untyped_storage()) if torch._C._is_cow_tensor(tensor) else None
    return mark and (mark, tensor.is_inference() or tensor._version)
