"""Reads a workload spec, and checks every rule of its format."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...ops.integer.digits import MOST_DIGITS, digits_for
from ...ops.integer.layer import DTYPES, INT32, MOST_ADDENDS, MOST_ELEMENTS, MOST_FACTOR, IntegerLayer, Tensor
from ...targets.files import VERSION_KEY
from ..documents import Field
from .spec import FORMAT_VERSION, INPUT_BUFFERS, OUTPUT_BUFFER, Constant, Placement, Spec, matrix_shape

_ENDINGS = ("saturate", "wrap")
_STEPS = ("add", "relu", "clamp", "requantise", *_ENDINGS)
_REQUIRED = ("name", "stresses", "dims", "einsum", "inputs", "output", "accumulator", "epilogue", "operand_pad")
_OPTIONAL = (VERSION_KEY, "constants", "known_gap", "source", "reduction", "addends", "clamp", "scale")
_NAMED, _PLACED = ("name", "subscript", "dtype"), ("buffer", "origin")
_LEAST_DESCRIPTION = 16


def load_spec(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Reads a workload spec from a JSON file, or from the object that such a file holds."""
    document = Field(source, "the spec") if isinstance(source, Mapping) else Field.read(source)
    document.versioned(FORMAT_VERSION).record(_REQUIRED, _OPTIONAL)
    document["accumulator"].choice(["int32"])
    if len(document["stresses"].text()) < _LEAST_DESCRIPTION:
        document["stresses"].fail(f"must say what the workload is for, in {_LEAST_DESCRIPTION} characters or more")
    dims = {letter: extent.integer(1) for letter, extent in document["dims"].entries().items()}
    for letter in dims:
        if not re.fullmatch("[a-z]", str(letter)):
            document["dims"][letter].fail("a dim is named by one lower-case letter")
    inputs, addends = document["inputs"].items(), document.get("addends", []).items()
    output = document["output"].record(_NAMED + _PLACED, ["write_window"])
    scale = None if document["scale"].value is None else document["scale"].record([*_NAMED, "shift"])
    if document["source"].value is not None:
        document["source"].record((), ("model", "module", "index"))
    layer = IntegerLayer(
        name=_name(document["name"]),
        stresses=document["stresses"].text(),
        dims=dims,
        inputs=tuple(_input(each, dims, is_multiplied=len(inputs) > 1) for each in inputs),
        output=_tensor(output, dims, DTYPES),
        epilogue=tuple(step.choice(_STEPS) for step in document["epilogue"].items()),
        reduction=document.get("reduction", "sum").choice(["sum", "max"]),
        addends=tuple(_tensor(each.record(_NAMED, ["factor"]), dims, DTYPES) for each in addends),
        scale=_tensor(scale, dims, ["int32"]) if scale else None,
        shift=scale["shift"].integer(1, 31) if scale else 0,
        clamp=None if document["clamp"].value is None else _clamp(document["clamp"]),
        source=document["source"].value,
    )
    _check_einsum(layer, document)
    _check_epilogue(layer, document)
    constants = tuple(map(_constant, document.get("constants", []).items()))
    names = [each.name for each in (*layer.operands, layer.output)] + [each.name for each in constants]
    if repeated := [name for name in names if names.count(name) > 1]:
        document.fail(f"two tensors have the name {repeated[0]!r}")
    return Spec(
        **vars(layer),
        placements=_placements(layer, document),
        constants=constants,
        write_window=output.get("write_window", "exact").choice(["exact", "column_block"]),
        operand_pad=document["operand_pad"].choice(["zero", "arbitrary"]),
        known_gap=None if document["known_gap"].value is None else document["known_gap"].text(),
        where=document.file,
    )


def _name(field: Field) -> str:
    if not re.fullmatch(r"\w[\w.-]*", field.text(), re.ASCII):
        field.fail(f"{field.value!r} is not an identifier", "use letters, digits, `_`, `-` and `.`")
    return field.text()


def _origin(field: Field) -> tuple[int, int]:
    if len(pair := field.items()) != 2:
        field.fail(f"must be [row, column], but has {len(pair)} items")
    return pair[0].integer(0), pair[1].integer(0)


def _tensor(field: Field, dims: Mapping[str, int], dtypes: Sequence[str]) -> Tensor:
    subscript = field["subscript"].text()
    for letter in subscript:
        if letter not in dims:
            field["subscript"].fail(f"{letter!r} is not among the dims, which are {', '.join(dims)}")
        if subscript.count(letter) > 1:
            field["subscript"].fail(f"has {letter!r} twice")
    if (size := math.prod(dims[letter] for letter in subscript)) > MOST_ELEMENTS:
        field["subscript"].fail(f"makes a tensor of {size:,} elements, and the most is 2**31 - 1")
    return Tensor(
        _name(field["name"]),
        subscript,
        field["dtype"].choice(dtypes),
        field.get("factor", 1).integer(-MOST_FACTOR, MOST_FACTOR),
    )


def _input(field: Field, dims: Mapping[str, int], is_multiplied: bool) -> Tensor:
    tensor = _tensor(field.record(_NAMED + _PLACED, ["factor", "digits"]), dims, DTYPES)
    if is_multiplied and tensor.dtype != "int8":
        return replace(tensor, digits=field.get("digits", digits_for(*tensor.limits)).integer(1, MOST_DIGITS))
    if field["digits"].value is not None:
        field["digits"].fail("is only for an input of a product that is wider than int8")
    return tensor


def _clamp(field: Field) -> tuple[int, int]:
    if len(pair := field.items()) != 2:
        field.fail(f"must be [least, greatest], but has {len(pair)} items")
    least = pair[0].integer(INT32.min)
    return least, pair[1].integer(least)


def _constant(field: Field) -> Constant:
    field.record(("name", "kind", "rows", "cols", *_PLACED))
    return Constant(_name(field["name"]), field["kind"].choice(["identity", "ones_column"]))


def _check_einsum(spec: IntegerLayer, document: Field) -> None:
    if len(spec.inputs) not in (1, 2):
        document["inputs"].fail(f"must hold one tensor or two, not {len(spec.inputs)}")
    if document["einsum"].text() != spec.einsum:
        document["einsum"].fail(f"is {document['einsum'].value!r}, but the tensors' subscripts make {spec.einsum!r}")
    read = "".join(each.subscript for each in spec.inputs)
    for letter in spec.dims:
        if letter not in read:
            document["dims"][letter].fail("no input has this dim")
    if spec.reduction == "max" and (len(spec.inputs) > 1 or not spec.summed):
        document["reduction"].fail("a max takes one input, with a dim that the output lacks")
    fields = [*document.get("addends", []).items(), document["scale"]]
    for tensor, field in zip(spec.operands[len(spec.inputs) :], fields, strict=False):
        if stray := set(tensor.subscript) - set(spec.output.subscript):
            field["subscript"].fail(f"has {min(stray)!r}, which the output lacks")


def _check_epilogue(spec: IntegerLayer, document: Field) -> None:
    field, steps = document["epilogue"], spec.epilogue
    if steps and [step for step in steps if step in _ENDINGS] != [steps[-1]]:
        field.fail('must end in "saturate" or in "wrap", and have only one of them')
    if list(steps) != [step for step in _STEPS if step in steps]:
        field.fail(f"must have each step once at most, in the order {', '.join(_STEPS)}")
    for step, key in ("add", "addends"), ("clamp", "clamp"), ("requantise", "scale"):
        if (is_given := bool(getattr(spec, key))) != (step in steps):
            field.fail(
                f'lacks "{step}", though there is a key "{key}"' if is_given else f'"{step}" needs a key "{key}"'
            )
    if len(spec.addends) > MOST_ADDENDS:
        document["addends"].fail(f"may hold {MOST_ADDENDS} tensors at most")


def _placements(layer: IntegerLayer, document: Field) -> dict[str, Placement]:
    shapes = [
        (field, matrix_shape(layer, each)) for field, each in zip(document["inputs"].items(), layer.inputs, strict=True)
    ]
    for field in document.get("constants", []).items():
        shapes.append((field, (field["rows"].integer(1), field["cols"].integer(1))))
    placements: dict[str, Placement] = {}
    for field, shape in shapes:
        placement = Placement(field["buffer"].choice(INPUT_BUFFERS), _origin(field["origin"]), shape)
        for name, other in placements.items():
            if placement.overlaps(other):
                rows, columns = other.shape
                field["origin"].fail(f"puts this on top of {name}, which is {rows} by {columns} in {other.buffer}")
        placements[field["name"].text()] = placement
    output = document["output"]
    placements[layer.output.name] = Placement(
        output["buffer"].choice([OUTPUT_BUFFER]), _origin(output["origin"]), matrix_shape(layer, layer.output)
    )
    return placements
