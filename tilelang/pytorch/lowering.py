"""From a captured graph to a program, or else to every reason why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import CompileError
from ..models.float_layers import lower_floats
from ..models.graph import Kernel, Node, Origin
from ..models.integer_layers import IntegerLowering
from ..models.integer_sums import Overflow
from ..models.program import Compiled, Program, compile_kernels
from ..models.wide_integers import int64_limit
from ..targets.device import Memory
from ..targets.resolve import Target
from .capture import Captured
from .read_graph import GraphReader


@dataclass(frozen=True)
class Refusal:
    """A node of the model's graph that cannot be mapped. `source` is a file and a line, if torch recorded one."""

    node: str
    op: str
    reason: str
    module: str
    source: str

    def __str__(self) -> str:
        module, source = self.module and f" in {self.module}", self.source and f"\n    at {self.source}"
        return f"{self.node} ({self.op}{module}): {self.reason}{source}"


class UnsupportedModel(CompileError):
    def __init__(self, model: str, target: str, refusals: Sequence[Refusal]) -> None:
        self.refusals, self._arguments = tuple(refusals), (model, target, refusals)
        count = f"{len(refusals)} node{'s' * (len(refusals) > 1)}"
        lines = [f"{count} of {model} cannot be mapped to {target}:", *(f"  {each}" for each in refusals)]
        super().__init__("\n".join(lines), hint="pass fallback=True to run such nodes in torch")

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsupportedModel, self._arguments


@dataclass(frozen=True)
class Settings:
    name: str
    target: Target
    options: Any
    execution_backend: str | None
    fallback: bool
    quantize: bool
    saturate: bool

    @property
    def is_integer(self) -> bool:
        return self.quantize or self.saturate or not self.target.backend.has_floats


@dataclass(frozen=True)
class Lowered:
    """`results` has a node of the lowered graph for each tensor that the model returns, and other values as is."""

    results: Sequence[Any]
    program: Program


def lower(
    captured: Captured,
    leaves: Sequence[Any],
    settings: Settings,
    scales: Mapping[str, float] | None,
    compiles: bool = True,
) -> Lowered:
    """Each round puts what the last one refused into torch, and so finds out about the nodes after it."""
    backend = settings.target.backend
    memory = Memory() if settings.is_integer else backend.memory(settings.execution_backend)
    lanes = backend.testbench.configuration(settings.target.description)["T"] if backend.testbench else 1
    refusals: dict[Origin, str] = {}
    apart: set[str] = set()
    overflow: Overflow = "saturate" if settings.saturate else "widen"
    while True:
        reader = GraphReader(captured, leaves, refusals)
        tensors = [each for each in reader.outputs if isinstance(each, Node)]
        limit, overflowing = int64_limit(tensors)
        if settings.is_integer:
            lowering = IntegerLowering(tensors, settings.name, lanes, scales, overflow)
            outputs, refused = lowering.outputs, lowering.refusals
        else:
            outputs, refused = lower_floats(tensors, memory.is_on_device, apart)
            refused |= dict.fromkeys(
                overflowing, "it may overflow the device's 32-bit integers; convert to int32 or to a float"
            )
        kernels: dict[Node, Compiled] = {}
        if compiles and not refused:
            kernels, refused = compile_kernels(outputs, settings.target, settings.options, settings.execution_backend)
        if not refused:
            break
        if overflow == "widen" and any(isinstance(x.op, Kernel) and x.op.spec and x.op.spec.is_wide for x in refused):
            overflow = "raise"  # int8 layers still serve every call that stays within int8
            continue
        for node, reason in refused.items():
            if getattr(node.op, "is_fused", False):
                apart.update(each.name for each in node.origins)
            else:
                refusals.update(dict.fromkeys(node.origins, reason))
    if refusals and not settings.fallback:
        found = [Refusal(x.name, x.op, refusals[x], x.module, x.source) for x in reader.order if x in refusals]
        raise UnsupportedModel(settings.name, backend.kind, found)
    made = iter(outputs)
    results = [next(made) if isinstance(each, Node) else each for each in reader.outputs]
    return Lowered(
        results, Program(outputs, kernels, memory, limit, {each.name: why for each, why in refusals.items()})
    )
