"""The inputs and outputs of an export's run.py, which has this text."""

from pathlib import Path

import numpy as np


def read_array(path: Path) -> np.ndarray:
    """It unpickles nothing."""
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of plain numbers: {error}") from None


def difference(result: np.ndarray, expected: np.ndarray) -> float:
    """The largest error over the largest value. It is infinite where only one of them is finite."""
    finite = np.isfinite(expected)
    if result.shape != expected.shape or (np.isfinite(result) != finite).any():
        return np.inf
    found, wanted = result[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.abs(found - wanted).max(initial=0) / max(np.abs(wanted).max(initial=0), 1e-30))
