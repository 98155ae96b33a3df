"""How a kernel reads or writes a tensor that has been permuted, sliced or repeated, without moving it first."""

from dataclasses import dataclass
from typing import Any

from .operands import Shape


@dataclass(frozen=True)
class Access:
    """An index into a tensor of `shape`. Along each axis it has a start, and a step for each of the kernel's loops."""

    shape: Shape
    starts: Shape
    steps: tuple[Shape, ...]

    @staticmethod
    def along(shape: Shape, loops: Shape) -> "Access":
        """Each axis follows the loop whose number it has in `loops`."""
        steps = tuple(tuple(int(loop == own) for loop in range(len(loops))) for own in loops)
        return Access(shape, (0,) * len(shape), steps)

    def __call__(self, *loops: Any) -> tuple[Any, ...]:
        index = []
        for start, steps in zip(self.starts, self.steps, strict=True):
            terms = [loop if step == 1 else loop * step for loop, step in zip(loops, steps, strict=True) if step]
            terms += [start] if start or not terms else []
            index.append(sum(terms[1:], terms[0]))
        return tuple(index)

    def axis_of(self, loop: int) -> int | None:
        """The axis that a loop moves along, counted from the end as -1, -2 and so on."""
        return next((axis - len(self.shape) for axis, steps in enumerate(self.steps) if steps[loop]), None)

    def step_of(self, loop: int) -> int:
        return max((steps[loop] for steps in self.steps), default=0)

    def ends_with(self, loop: int, extent: int) -> bool:
        """Whether a loop that runs on past `extent` is outside the tensor, and not at other elements."""
        axis = self.axis_of(loop)
        return axis is not None and self.starts[axis] + self.step_of(loop) * extent >= self.shape[axis]
