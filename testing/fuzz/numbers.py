"""Puts NaN, infinities and large offsets into a kernel's inputs, and compares results that may hold anything."""

import numpy as np

NUMBERS = ("plain", "special", "offset", "offset and special")
_SPECIALS = (np.nan, -np.nan, np.inf, -np.inf)


def season(arrays, numbers, random):
    """Changes some of the float arrays in place. `random` is NumPy's."""
    floats = [array for array in arrays if "float" in array.dtype.name and array.size]
    offset = random.choice([30, 100, -100, 1000])
    for array in floats if "offset" in numbers else []:
        if array.dtype.itemsize > 1 and random.random() > 0.25:
            array[...] = array.astype("d") * random.choice([1, 4]) + offset
    for _ in range(random.integers(1, 5) if "special" in numbers and floats else 0):
        array = floats[random.integers(len(floats))]
        index = tuple(random.integers(array.shape))
        array[index[:-1] if random.random() > 0.85 else index] = random.choice(_SPECIALS)


def _classes(array):
    return np.where(np.isfinite(array), 0, np.where(np.isnan(array), 2, np.sign(array)))


@np.errstate(invalid="ignore")  # the chip's NaNs may be signalling ones
def assert_same_class_and_value(found, expected, tolerance, precise=None):
    """Within `tolerance` of the largest value, or of 1. Gives whether that was a real test.

    `precise` is what the kernel gives in float64. Where that is far from the reference, the kernel's own roundings
    decide its result, and they may be another's: so the class is free there, and the bound widens by as much.
    """
    found, expected = found.astype("d"), expected.astype("d")
    precise = expected if precise is None else precise.astype("d")
    is_settled = _classes(precise) == _classes(expected)
    finite = is_settled & np.isfinite(expected)
    bound = tolerance * np.abs(expected[finite]).max(initial=1)
    noise = 4 * np.abs(precise[finite] - expected[finite]).max(initial=0)
    # Beside a pole, one rounding can move a result by a large share of itself, and the next one to infinity.
    is_at_pole = finite & np.isinf(found) & (np.abs(precise - expected) > np.maximum(np.abs(expected) / 4, bound))
    is_settled, finite = is_settled & ~is_at_pole, finite & ~is_at_pole
    np.testing.assert_array_equal(_classes(found)[is_settled], _classes(expected)[is_settled], "0 is finite, 2 is NaN")
    np.testing.assert_allclose(found[finite], expected[finite], 0, bound + noise)
    return noise <= bound and (is_settled.size == 0 or is_settled.mean() > 0.9)
