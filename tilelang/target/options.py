"""Compiler options: how a backend declares them, and how a dict or a string of flags is read."""

import difflib
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import CompileError

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Option:
    """A default of None leaves the choice to the compiler."""

    name: str
    type: type
    default: Any
    help: str
    choices: tuple[str, ...] = ()

    def flag(self, prefix: str) -> str:
        return f"--{prefix}-{self.name.replace('_', '-')}"

    def accepts(self, value: Any) -> bool:
        if value is None:
            return self.default is None
        return type(value) is self.type and (not self.choices or value in self.choices)

    def from_text(self, text: str) -> Any:
        """The value that `text` spells, or the text itself for `accepts` to refuse."""
        if self.type is bool:
            return _TRUTH.get(text.lower(), text)
        return int(text) if self.type is int and text.removeprefix("-").isdecimal() else text


def nearest(word: object, known: Iterable[str], kind: str) -> str:
    """A hint for a name that is not among the `known` ones."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(word), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"the {kind} are {', '.join(names)}" if names else f"there are no {kind}"


def resolve_options(
    declared: Sequence[Option], flag_prefix: str, given: Mapping[str, Any] | str | None
) -> dict[str, Any]:
    """A value for every declared option: the given one, or else its default."""
    if isinstance(given, str):
        given = _read_flags(declared, flag_prefix, given)
    elif given is not None and not isinstance(given, Mapping):
        raise CompileError(f"options must be a dict or a string of flags, not {type(given).__name__}")
    by_name = {option.name: option for option in declared}
    values = {option.name: option.default for option in declared}
    for name, value in (given or {}).items():
        if name not in by_name:
            raise CompileError(f"this target has no option {name!r}", hint=nearest(name, by_name, "options"))
        option = by_name[name]
        if not option.accepts(value):
            wanted = " or ".join(map(repr, option.choices)) or f"a value of type {option.type.__name__}"
            raise CompileError(f"option {name!r} cannot be {value!r}", hint=f"give {wanted}")
        values[name] = value
    return values


def _read_flags(declared: Sequence[Option], prefix: str, text: str) -> dict[str, Any]:
    flags = {option.flag(prefix): option for option in declared}
    negations = {f"--no-{flag[2:]}": option for flag, option in flags.items() if option.type is bool}
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise CompileError(f"cannot read the options {text!r}: {error}") from None
    values: dict[str, Any] = {}
    for word in words:
        flag, has_value, value = word.partition("=")
        if word in negations:
            values[negations[word].name] = False
        elif flag not in flags:
            hint = nearest(flag, [*flags, *negations], "flags")
            raise CompileError(f"this target has no flag {word!r}", hint=hint)
        elif flags[flag].type is bool and not has_value:
            values[flags[flag].name] = True
        elif has_value or (value := next(words, "")):
            values[flags[flag].name] = flags[flag].from_text(value)
        else:
            raise CompileError(f"the flag {flag} needs a value")
    return values
