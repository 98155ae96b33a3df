"""What `verify` found, and how it prints."""

from dataclasses import dataclass
from typing import Any

from rich.console import Group
from rich.text import Text

from ..report.report import as_text, rich_table
from .specs.compiled import Check

CLIPPED_PYTORCH = "PyTorch with each layer clipped to int8"


@dataclass(frozen=True)
class Trial:
    """One run of the whole model. `error` is the largest, as a share of the largest value.

    `saturated` is the share of outputs that were clipped in the layer where most were, and None unless layers saturate.
    `peak` is the largest magnitude in any layer of an integer-valued model.
    """

    name: str
    outputs: int
    differing: int
    error: float
    saturated: float | None
    is_varied: bool
    peak: float = 0

    @property
    def is_telling(self) -> bool:
        return self.is_varied and (self.saturated or 0) < 0.5


@dataclass(frozen=True)
class Verification:
    """`checks` has the runs of each integer layer against its spec, and `trials` the model's against `reference`."""

    model: str
    target: str
    checks: dict[str, list[Check]]
    trials: list[Trial]
    tolerance: float
    reference: str = "PyTorch"

    @property
    def failures(self) -> list[str]:
        found = [
            f"{name} breaks its spec on {check.distribution} operands"
            for name, checks in self.checks.items()
            for check in checks
            if not check.passed
        ]
        found += [
            f"differs from {self.reference} on {each.name}" for each in self.trials if not each.error <= self.tolerance
        ]
        if not any(each.is_telling for each in self.trials):
            found.append("every trial saturates or gives one value, which proves little")
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    def __rich__(self) -> Group:
        verdict = f"is within {100 * self.tolerance:g}% of" if self.tolerance else "exactly matches"
        verdict += f" {self.reference}"
        heading = Text(
            f"{self.model} on {self.target} {verdict if self.passed else 'FAILED: ' + '; '.join(self.failures)}",
            style="bold",
        )
        trials = [
            {"trial": each.name, "outputs": each.outputs}
            | ({"error": f"{each.error:.3%}"} if self.tolerance else {"differing": each.differing})
            | ({} if each.saturated is None else {"saturated": f"{each.saturated:.0%}"})
            for each in self.trials
        ]
        layers = [{"spec": name, **summary(checks)} for name, checks in self.checks.items()]
        tables = {"Each program against its spec": layers, f"The model against {self.reference}": trials}
        return Group(heading, *(rich_table(title, rows) for title, rows in tables.items() if rows))

    def __str__(self) -> str:
        return as_text(self)


def summary(checks: list[Check]) -> dict[str, Any]:
    strays = [each.stray for each in checks if each.stray is not None]
    return {
        "outputs": sum(each.outputs for each in checks),
        "wrong": sum(each.wrong for each in checks),
        **({"stray bytes": sum(strays)} if strays else {}),
        "saturated": ", ".join(f"{each.distribution} {each.saturated / each.outputs:.0%}" for each in checks),
    }
