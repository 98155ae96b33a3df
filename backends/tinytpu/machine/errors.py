"""The two ways in which a program is refused."""


class IllegalProgram(ValueError):
    """A program breaks a legality rule. `index` is the instruction at fault, or None if there is none."""

    def __init__(self, rule: int, index: int | None, reason: str) -> None:
        super().__init__(rule, index, reason)
        self.rule = rule
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        culprit = "the program" if self.index is None else f"instruction {self.index}"
        return f"{culprit} breaks rule {self.rule}: {self.reason}"


class MalformedImage(ValueError):
    """The words are not a program image, or its header does not describe its instructions."""
