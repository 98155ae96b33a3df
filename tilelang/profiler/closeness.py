"""Comparing a kernel's results with a reference program's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..targets.kernel import Signature
from ..tensors import as_array, first_of, is_host_tensor
from .supply import copies


def assert_close(
    actual: Any,
    expected: Any,
    rtol: float,
    atol: float,
    ratio: float,
    equal_nan: bool = True,
    name: str = "the result",
    unchanged: np.ndarray | None = None,
    furthest: float | None = None,
) -> int:
    """The number of elements that differ, if that is at most `ratio` of them.

    No share excuses an element that is not finite on either side, one that the kernel left `unchanged`, or one that is
    off by more than the share `furthest` of the largest value.
    """
    got, wanted = as_array(actual), as_array(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"{name} has the shape {got.shape}, and the reference {wanted.shape}")
    kinds = {got.dtype.kind, wanted.dtype.kind}
    ours, theirs = (each.astype("complex128" if "c" in kinds else "float64") for each in (got, wanted))
    is_exact = rtol == atol == 0 and kinds <= {"i", "u"}  # float64 cannot hold every int64
    differs = got != wanted if is_exact else ~np.isclose(ours, theirs, rtol, atol, equal_nan)
    if not (count := int(np.count_nonzero(differs))):
        return 0

    def refuse(wrong: np.ndarray, why: str) -> None:
        if wrong.any():
            first = first_of(wrong)
            raise AssertionError(
                f"{name} differs from the reference in {np.count_nonzero(wrong)} of {got.size} elements{why}; "
                f"the first, at {list(first)}, is {got[first]} and not {wanted[first]}"
            )

    if unchanged is not None:
        refuse(differs & unchanged, " that the kernel never wrote")
    refuse(differs & ~(np.isfinite(ours) & np.isfinite(theirs)), " where one of the two is NaN or infinite")
    if count > int(ratio * got.size):
        refuse(differs, f", and {int(ratio * got.size)} may (rtol={rtol}, atol={atol})")
    if furthest is not None:
        most = max(furthest * np.abs(theirs[np.isfinite(theirs)]).max(), got.dtype.kind in "iu")
        errors = np.abs(np.where(differs, ours, 0) - np.where(differs, theirs, 0))
        refuse(errors > most, f" by more than {most:.3g}, which only an explicit max_mismatched_ratio excuses")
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

    def written(self, signature: Signature) -> dict[str, Any]:
        """Of a kernel's run: its outputs, and the inputs that it writes, by name."""
        outputs = {signature.params[at].name: value for at, value in zip(signature.out_idx, self.returned, strict=True)}
        given = zip(signature.inputs, self.inputs, strict=True)
        return outputs | {param.name: value for param, value in given if param.name in signature.written}


def paired_results(
    signature: Signature, inputs: Sequence[Any], ours: Run, theirs: Run
) -> Iterator[tuple[str, Any, Any]]:
    """The name, the kernel's value and the reference's, of each result. There is at least one."""
    written = {at: param.name for at, param in enumerate(signature.inputs) if param.name in signature.written}
    names, results = [signature.params[at].name for at in signature.out_idx], ours.returned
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


def says_no(verdict: Any) -> bool:
    """NumPy's and torch's comparisons give booleans of their own."""
    array = as_array(verdict) if is_host_tensor(verdict) or isinstance(verdict, bool | np.bool_) else None
    return array is not None and array.dtype == bool and not array.all()


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (is_host_tensor(a) and as_array(a).tobytes() == as_array(b).tobytes())
