"""Has AOTAutograd trace a captured graph and its backward pass as one *joint* graph."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.utils import copy_fwd_metadata_to_bw_nodes
from torch._functorch.aot_autograd import aot_export_joint_simple
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..graph.nodes import Origin, Refused
from .aten import RULES
from .autocast import is_composite
from .captured import Captured, is_random, op_name, origin_of


class Joint:
    """Reads like a `Captured`. It gives `count` tensors of the captured graph's, then the gradients at `places`.

    Its inputs are the captured graph's arguments, and then the gradients of its `outputs`. Those are the `wanted` ones
    that depend on `places`. The weights at `places` are inputs, and the others are constants.
    """

    def __init__(
        self, captured: Captured, values: Sequence[Any], places: Sequence[int], wanted: Collection[int]
    ) -> None:
        if node := next(filter(_may_draw_otherwise, captured.graph.nodes), None):
            raise Refused(f"{node.name} may draw other random numbers when it is taken apart")
        self.outputs: list[int] = []
        self.numbers: dict[int, Any] = {}  # the outputs that are no tensors
        tensors = [at for at, x in enumerate(values) if isinstance(x, torch.Tensor)]

        def forward(*given: torch.Tensor) -> list[torch.Tensor]:
            own = dict(zip(tensors, given, strict=True))
            results = captured.run([own.get(at, x) for at, x in enumerate(values)])
            self.numbers = {at: x for at, x in enumerate(results) if not isinstance(x, torch.Tensor)}
            self.outputs = [at for at in sorted(wanted) if results[at].requires_grad]
            # AOTAutograd would leave an output that is a view, or an input, to its own runtime.
            kept = (x if at in self.outputs else x.detach() for at, x in enumerate(results) if at not in self.numbers)
            return [x.clone() for x in kept]

        try:
            # Attention takes its plain form, as the backward pass of torch's own kernel has no decomposition.
            with torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
                examples = [torch.empty_like(values[at], device="cpu").requires_grad_(at in places) for at in tensors]
                with torch.fx.traceback.preserve_node_meta():
                    module = aot_export_joint_simple(forward, tuple(examples), trace_joint=True)
        except Exception as error:  # torch's own backward pass may still work, or else raises this again
            raise Refused(f"AOTAutograd cannot trace it: {str(error).strip().partition(chr(10))[0]}") from None
        copy_fwd_metadata_to_bw_nodes(module)
        self.graph, self.count = module.graph, captured.output_count - len(self.numbers)
        made = self.graph.output_node().args[0]
        gradients = dict(zip(tensors, made[self.count :], strict=False))  # of none, if no output is wanted
        self.graph.output_node().args = ((*made[: self.count], *map(gradients.get, places)),)
        self.graph.eliminate_dead_code()

        originals, constants = captured.graph.find_nodes(op="placeholder"), captured.constants(places)
        origins = [
            *(origin_of(originals[at]) for at in tensors),
            *(Origin(f"gradient_{at}", "input") for at in self.outputs),
        ]
        positions = [*tensors, *range(len(values), len(values) + len(self.outputs))]
        self._arguments = []
        for node, origin, at in zip(self.graph.find_nodes(op="placeholder"), origins, positions, strict=True):
            node.meta["origin"] = origin
            self._arguments.append((constants[at], None) if at in constants else (node.meta["val"], at))

    def arguments(self, leaves: Sequence[Any]) -> list[tuple[Any, int | None]]:
        """An input is there only for its shape and dtype."""
        return self._arguments


def _may_draw_otherwise(node: torch.fx.Node) -> bool:
    """AOTAutograd takes a composite operator apart, and not always as torch's own kernel does."""
    return is_random(node) and op_name(node) not in RULES and is_composite(node.target)
