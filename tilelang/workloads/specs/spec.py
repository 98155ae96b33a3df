"""A workload spec: an integer layer, and where its tensors lie in a machine's memory."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NoReturn

from ...ops.integer.layer import IntegerLayer, Tensor
from ...targets.resolve import Target
from ..documents import Field

FORMAT_VERSION = 2
# The format's values of "buffer". What they stand for is up to a backend.
INPUT_BUFFERS, OUTPUT_BUFFER = ("A", "B"), "C"


@dataclass(frozen=True)
class Placement:
    """A matrix within a buffer. `origin` is its first row and column."""

    buffer: str
    origin: tuple[int, int]
    shape: tuple[int, int]

    def overlaps(self, other: "Placement") -> bool:
        for start, size, other_start, other_size in zip(
            self.origin, self.shape, other.origin, other.shape, strict=True
        ):
            if start + size <= other_start or other_start + other_size <= start:
                return False
        return self.buffer == other.buffer


@dataclass(frozen=True)
class Constant:
    name: str
    kind: str


@dataclass(frozen=True)
class Spec(IntegerLayer):
    """`placements` has one for each input, each constant and the output, by name."""

    placements: Mapping[str, Placement]
    constants: tuple[Constant, ...] = ()
    write_window: str = "exact"
    operand_pad: str = "arbitrary"
    known_gap: str | None = None
    where: str = field(default="the spec", compare=False, repr=False)  # the file, for messages

    def fail(self, path: str, cause: str, hint: str | None = None) -> NoReturn:
        Field(None, self.where, path).fail(cause, hint)

    def to_json(self) -> str:
        output = self._tensor(self.output)
        if self.write_window != "exact":
            output["write_window"] = self.write_window
        optional = {
            "reduction": None if self.reduction == "sum" else self.reduction,
            "addends": [self._tensor(each) for each in self.addends],
            "clamp": self.clamp,
            "scale": self._tensor(self.scale) | {"shift": self.shift} if self.scale else None,
            "constants": [self._constant(each) for each in self.constants],
            "known_gap": self.known_gap,
            "source": self.source,
        }
        document = {
            # The oldest version that can say it, so that more readers open the file.
            "format_version": FORMAT_VERSION if self.is_wide or self.wraps or self.clamp else 1,
            "name": self.name,
            "stresses": self.stresses,
            "dims": self.dims,
            "einsum": self.einsum,
            "inputs": [self._tensor(each) for each in self.inputs],
            "output": output,
            "accumulator": "int32",
            "epilogue": self.epilogue,
            "operand_pad": self.operand_pad,
            **{key: value for key, value in optional.items() if value},
        }
        lines = (f"  {json.dumps(key)}: {_compact(value)}" for key, value in document.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        entries: dict[str, Any] = {"name": tensor.name, "subscript": tensor.subscript, "dtype": tensor.dtype}
        if placement := self.placements.get(tensor.name):
            entries |= {"buffer": placement.buffer, "origin": placement.origin}
        if tensor.factor != 1:
            entries["factor"] = tensor.factor
        if tensor.digits:
            entries["digits"] = tensor.digits
        return entries

    def _constant(self, constant: Constant) -> dict[str, Any]:
        placement = self.placements[constant.name]
        rows, columns = placement.shape
        return asdict(constant) | {
            "rows": rows,
            "cols": columns,
            "buffer": placement.buffer,
            "origin": placement.origin,
        }


def matrix_shape(layer: IntegerLayer, tensor: Tensor) -> tuple[int, int]:
    """The last letter runs along columns, but a vector is one column."""
    if len(tensor.subscript) < 2:
        return layer.size(tensor.subscript), 1
    return layer.size(tensor.subscript[:-1]), layer.size(tensor.subscript[-1])


def spec_of(layer: IntegerLayer, target: Target) -> Spec:
    """A model's layer as a spec, with each tensor at the start of a buffer of its own."""
    if isinstance(layer, Spec):
        return layer
    homes = [*zip(layer.inputs, INPUT_BUFFERS, strict=False), (layer.output, OUTPUT_BUFFER)]
    placements = {tensor.name: Placement(buffer, (0, 0), matrix_shape(layer, tensor)) for tensor, buffer in homes}
    evaluation = target.backend.evaluation
    stored_at_once = evaluation.extents(target.description)[0] if evaluation else 1
    is_ragged = matrix_shape(layer, layer.output)[1] % stored_at_once != 0
    return Spec(**vars(layer), placements=placements, write_window="column_block" if is_ragged else "exact")


def _compact(value: Any) -> str:
    """A tensor to a line."""
    if isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + ",\n".join(f"    {json.dumps(each)}" for each in value) + "\n  ]"
    return json.dumps(value)
