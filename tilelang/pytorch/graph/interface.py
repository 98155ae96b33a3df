"""What an exported model takes, gives and remembers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Given:
    """A tensor at `position` among a program's inputs. It `is_own` if it is the model's, and not an argument.

    If the model changes it in place, `new` is the position of what it becomes among the graph's results.
    """

    name: str
    position: int
    array: np.ndarray
    is_own: bool
    new: int | None


@dataclass(frozen=True)
class Interface:
    """`results` has a name for each tensor that the model returns, by its position among the graph's results.

    `fixed` has the program's other inputs, by position. `expected` has torch's results for the `given` arrays, and is
    None if those are only stand-ins.
    """

    given: Sequence[Given]
    fixed: Mapping[int, np.ndarray]
    results: Mapping[int, str]
    expected: Mapping[int, np.ndarray] | None
