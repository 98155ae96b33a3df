"""The disassembler."""

from collections.abc import Iterable, Mapping

from .instructions import Instruction
from .isa import OPS
from .legality import check_encodable

_NAME_WIDTH = max(len(op.name) for op in OPS.values() if not op.is_extension)


def disassemble(instructions: Iterable[Instruction], comments: Mapping[int, str] | None = None) -> str:
    """A line for each instruction, legal or not, with `comments[index]` beside it.

    `i0` is the variable of the outermost loop, `i1` that of the next, and so on.
    """
    lines = []
    depth = 0
    for index, current in enumerate(instructions):
        check_encodable(current, index)
        if current.op == "endloop":
            depth = max(depth - 1, 0)
        lines.append(f"{index:3}  {'  ' * depth}{_describe(current, depth)}")
        if current.op == "loop":
            depth += 1
    width = max(map(len, lines), default=0)
    for index, comment in (comments or {}).items():
        if index not in range(len(lines)):
            raise ValueError(f"there is a comment for instruction {index}, but only {len(lines)} instructions")
        if text := " ".join(comment.split()):
            lines[index] = f"{lines[index]:{width}}  ; {text}"
    return "".join(f"{line}\n" for line in lines)


def _describe(current: Instruction, depth: int) -> str:
    op = OPS[current.op]
    if op.effects:
        parts = [f"{op.name:{_NAME_WIDTH}} nr={current.nr}"]
    else:
        parts = [f"loop i{depth} < {current.nr}" if op.name == "loop" else op.name]
    for position, (name, base) in enumerate(zip(op.padded_fields, current.fields, strict=True)):
        terms = [
            f"i{level}" if stride == 1 else f"{stride}*i{level}"
            for field, level, stride in current.terms
            if field == position
        ]
        if terms:
            parts.append(f"{name}={'+'.join([str(base), *terms] if base else terms)}")
        elif name == op.selector == "mode" and base < len(op.effects):
            effect = op.effects[base]
            parts.append(f"{name}={effect.sources[0].store}->{effect.target.store}")
        elif name in op.fields:
            parts.append(f"{name}={base}")
    return " ".join(parts)
