"""What the host does to a model's inputs. An export's run.py has this text too, so it imports only NumPy.

A step can be exported if it is a `functools.partial` of one of these functions, with arguments that JSON can hold.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def checked_indices(rows: int, name: str, indices: np.ndarray) -> np.ndarray:
    """A kernel reads zeros outside its table, where torch raises an error."""
    if (wrong := indices[(indices < 0) | (indices >= rows)]).size:
        raise IndexError(f"{name} has {rows} rows, and is given the index {wrong[0]}")
    return indices


def flat_indices(
    name: str, lengths: Sequence[int], may_count_back: bool, ignored: int | None, *indices: np.ndarray
) -> np.ndarray:
    """Places in row-major order among axes of `lengths`, from an index for each. One that is `ignored` gives -1."""
    flat = np.zeros((), np.int64)
    for length, index in zip(lengths, (each.astype(np.int64) for each in indices), strict=True):
        if (wrong := index[((index < -length * may_count_back) | (index >= length)) & (index != ignored)]).size:
            raise IndexError(f"{name} is given the index {wrong[0]} for an axis of length {length}")
        flat = np.where(index == ignored, -1, flat * length + index % max(length, 1))
    return flat.astype(np.int32)


def gathered(axis: int, shape: Sequence[int], x: np.ndarray, places: np.ndarray) -> np.ndarray:
    """torch's `gather`, of places that broadcast to `shape`. A negative one gives 0."""
    lines = x[tuple(slice(None if each == axis else size) for each, size in enumerate(shape))]
    picked = np.where(places < 0, np.zeros((), x.dtype), np.take_along_axis(lines, places, axis))
    return np.broadcast_to(picked, shape)


def taken(axis: int, indices: Sequence[int], x: np.ndarray) -> np.ndarray:
    return x.take(indices, axis)


def patches(
    image: np.ndarray, window: Mapping[str, Sequence[int]], axes: Sequence[int], shape: Sequence[int]
) -> np.ndarray:
    """The pixels that a window reads along `axes`, side by side as channels. `window` has a `Window`'s fields."""
    for axis in reversed(axes):
        size, starts = image.shape[1 + axis], np.arange(shape[1 + axis]) * window["stride"][axis]
        padded = np.pad(image, [(0, int(each == 1 + axis)) for each in range(4)])
        offsets = np.arange(window["size"][axis]) * window["dilation"][axis] - window["padding"][axis]
        places = (starts + offset for offset in offsets)
        taps = [padded.take(np.where((at >= 0) & (at < size), at, size), 1 + axis) for at in places]
        image = np.concatenate(taps, -1)
    return np.pad(image, [(0, 0)] * 3 + [(0, shape[-1] - image.shape[-1])])


def separate_images(interleaved: np.ndarray, images: int) -> np.ndarray:
    _, height, _, channels = interleaved.shape
    return interleaved.reshape(height, -1, images, channels).transpose(2, 0, 1, 3)


def stacked_taps(filters: np.ndarray, patch: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """The filters for `patches` of this size."""
    ends = [(0, shape[axis] * patch[axis] - filters.shape[axis]) for axis in range(2)]
    cut = np.pad(filters, [*ends, (0, 0), (0, 0)]).reshape(shape[0], patch[0], shape[1], patch[1], *filters.shape[2:])
    stacked = cut.swapaxes(1, 2).reshape(*shape[:2], -1, shape[-1])
    return np.pad(stacked, [(0, 0), (0, 0), (0, shape[2] - stacked.shape[2]), (0, 0)])


def checked_places(name: str, may_count_back: bool, indices: np.ndarray, length: int, count: int) -> np.ndarray:
    """Where an update's slices go, along an axis of `length`. Those past `count` are padding, and get -1."""
    used, length = indices.reshape(-1)[: int(count)], int(length)
    if (wrong := used[(used < -length * may_count_back) | (used >= length)]).size:
        raise IndexError(f"{name} writes to an axis of length {length}, and is given the index {wrong[0]}")
    places = np.full(indices.size, -1, np.int32)
    places[: len(used)] = used % max(length, 1)
    if len(used) > 1:  # of several slices for one place, the last is written
        _, from_the_end = np.unique(places[::-1], return_index=True)
        places[np.setdiff1d(np.arange(len(places)), len(places) - 1 - from_the_end)] = -1
    return places


def counted(function: str, numbers: Sequence[int | None], dtype: str, *arrays: np.ndarray) -> np.ndarray:
    """NumPy's `function` of `numbers`, with the next of `arrays` for each None."""
    given = iter(arrays)
    return np.asarray(getattr(np, function)(*(next(given) if x is None else x for x in numbers)), dtype)


def reshaped(shape: Sequence[int], array: np.ndarray) -> np.ndarray:
    return array.reshape(shape)


def part_of(index: int, stack: np.ndarray) -> np.ndarray:
    return stack[index]


def narrowed(name: str, limit: int, array: np.ndarray) -> np.ndarray:
    if (wrong := array[(array > limit) | (array < -limit)]).size:
        raise ValueError(f"{name} holds {wrong[0]}, but the device's integers have 32 bits, so the most is {limit}")
    return array.astype(np.int32)


def with_dtype(dtype: str, array: np.ndarray) -> np.ndarray:
    """As in torch, a float becomes a narrow integer by way of a wide one, and a narrow float by way of float32."""
    with np.errstate(all="ignore"):
        if "int" in dtype and "float" in array.dtype.name:
            array = array.astype(np.float64).astype(np.uint64 if dtype == "uint64" else np.int64)
        elif "float" in dtype and dtype != "float64":
            array = array.astype(np.float32)
        return array.astype(dtype)


def moved_on_host(move: str, shape: Sequence[int], *arrays: np.ndarray, **fields: Any) -> np.ndarray:
    """What an export does for a `Move`, given its fields. A rearrangement comes with the place of each element."""
    match move:
        case "Reshape":
            return arrays[0].reshape(shape)
        case "Permute":
            return arrays[0].transpose(fields["order"])
        case "Slice":
            return arrays[0].take(range(fields["start"], fields["stop"], fields["step"]), fields["axis"])
        case "Concatenate":
            return np.concatenate(arrays, fields["axis"])
        case "Expand":
            return np.broadcast_to(arrays[0], shape)
    source, places = arrays
    return np.asarray(source.take(places))
