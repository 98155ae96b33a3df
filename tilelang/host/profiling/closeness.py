"""Comparing a kernel's results with a reference program's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..binding import Binder
from ..tensors import as_array, is_torch
from .supply import copies


def assert_close(
    actual: Any, expected: Any, rtol: float, atol: float, ratio: float, equal_nan: bool = True, name: str = "the result"
) -> int:
    """The number of elements that differ, if that is at most `ratio` of them."""
    got, wanted = as_array(actual), as_array(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"{name} has the shape {got.shape}, and the reference {wanted.shape}")
    if rtol == atol == 0 and got.dtype.kind in "iu" and wanted.dtype.kind in "iu":
        differs = got != wanted  # float64 cannot hold every int64
    else:
        differs = ~np.isclose(got.astype("float64"), wanted.astype("float64"), rtol, atol, equal_nan)
    count = int(np.count_nonzero(differs))
    if count > int(ratio * got.size):
        first = tuple(map(int, np.argwhere(differs)[0])) if got.ndim else ()
        raise AssertionError(
            f"{name} differs from the reference in {count} of {got.size} elements, and {int(ratio * got.size)} may "
            f"(rtol={rtol}, atol={atol}); the first, at {list(first)}, is {got[first]} and not {wanted[first]}"
        )
    return count


@dataclass(frozen=True, eq=False)
class Run:
    """What a program returned, and its own copies of the inputs as it left them."""

    returned: list[Any]
    inputs: list[Any]

    @staticmethod
    def of(program: Callable[..., Any], inputs: Sequence[Any]) -> "Run":
        own = copies(inputs)
        result = program(*own)
        return Run([] if result is None else list(result) if isinstance(result, list | tuple) else [result], own)


def paired_results(binder: Binder, inputs: Sequence[Any], ours: Run, theirs: Run) -> Iterator[tuple[str, Any, Any]]:
    """The name, the kernel's value and the reference's, of each result. There is at least one."""
    written = {at: param.name for at, param in enumerate(binder.inputs) if param.name in binder.written}
    names, results = [binder.params[at].name for at in binder.out_idx], ours.returned
    if not names and theirs.returned:  # the reference returns what the kernel writes in place
        names, results, written = list(written.values()), [ours.inputs[at] for at in written], {}
    if len(results) != len(theirs.returned):
        raise AssertionError(f"the kernel has {len(results)} results, and the reference {len(theirs.returned)}")
    if not results and not written:
        raise AssertionError("the kernel neither returns nor writes a tensor, so there is nothing to compare")
    for name, result, expected in zip(names, results, theirs.returned, strict=True):
        if expected is not None or all(each is None for each in theirs.returned):
            yield name, result, expected
    # Beside other results, a tensor that only the kernel writes is its workspace.
    changed = [at for at in written if not _is_same(theirs.inputs[at], inputs[at])]
    for at in changed if results or changed else written:
        yield written[at], ours.inputs[at], theirs.inputs[at]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or ((isinstance(a, np.ndarray) or is_torch(a)) and as_array(a).tobytes() == as_array(b).tobytes())
