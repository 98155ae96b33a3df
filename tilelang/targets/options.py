"""Compiler options: how a backend declares them, and how a dict or a string of flags is read."""

import difflib
import numbers
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..errors import CompileError

Given: TypeAlias = Mapping[str, Any] | str | None

_TRUTH = {"true": True, "1": True, "enabled": True, "false": False, "0": False, "disabled": False}


def is_text(value: str) -> bool:
    """Whether TVM and the files that we write can hold it: it has no NUL, and no half of a surrogate pair."""
    return re.search("[\0\ud800-\udfff]", value) is None


def _flag(prefix: str, name: str) -> str:
    return f"--{prefix}-{name.replace('_', '-')}"


@dataclass(frozen=True)
class Option:
    """A default of None leaves the choice to the compiler. `least` bounds an integer from below.

    An option `is_lossy` if a value other than its default can make results less accurate. One that has a
    `storage` names the tensors to hold in that format.
    """

    name: str
    type: type
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    least: int | None = None
    is_lossy: bool = False
    storage: str = ""

    def flag(self, prefix: str) -> str:
        return _flag(prefix, self.name)

    @property
    def values(self) -> str:
        """What it takes, in words."""
        if self.choices:
            return " or ".join(map(repr, self.choices))
        if self.type is int:
            return "an integer" + ("" if self.least is None else f", {self.least} or more")
        return "True or False" if self.type is bool else f"a value of type {self.type.__name__}"

    def checked(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        if self.type is int and isinstance(value, numbers.Integral) and not isinstance(value, bool):
            value = int(value)
        if type(value) is int and abs(value) >= 2**63:
            raise CompileError(f"option {self.name!r} cannot hold a number of more than 64 bits")
        is_right_type = type(value) is self.type and (not isinstance(value, str) or is_text(value))
        if is_right_type and value in (self.choices or [value]) and (self.least is None or value >= self.least):
            return value
        guess = f"did you mean {close!r}? It takes" if (close := closest(value, self.choices)) else "give"
        raise CompileError(f"option {self.name!r} cannot be {value!r}", hint=f"{guess} {self.values}")

    def from_text(self, text: str) -> Any:
        """The value that `text` spells, or the text itself for `checked` to refuse."""
        if text == "auto" and self.default is None and text not in self.choices:
            return None
        if self.type is bool:
            return _TRUTH.get(text.lower(), text)
        try:
            return self.type(text)
        except ValueError:
            return text


@dataclass(frozen=True)
class Refused:
    """A setting that users know from another compiler for this target, and that has no meaning in this one."""

    name: str
    reason: str
    is_flag: bool = True  # or else it is only ever a keyword there

    def flag(self, prefix: str) -> str:
        return _flag(prefix, self.name)


def closest(word: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.casefold(): name for name in sorted(known)}
    close = difflib.get_close_matches(str(word).casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def nearest(word: object, known: Iterable[str], kind: str) -> str:
    """A hint for a name that is not among the `known` ones."""
    names = sorted(known)
    if close := closest(word, names):
        return f"did you mean {close!r}?"
    return f"the {kind} are {', '.join(names)}" if names else f"there are no {kind}"


def split_flags(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CompileError(f"cannot read the options {text!r}: {error}") from None


class OptionReader:
    """Reads one target's options."""

    def __init__(self, declared: Sequence[Option], prefix: str, refused: Sequence[Refused] = ()) -> None:
        self._prefix = prefix
        self._options = {option.name: option for option in declared}
        self._refused = {each.name: each for each in refused}

    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self._options.items()}

    def read(self, given: Given) -> dict[str, Any]:
        """The options that `given` mentions, checked."""
        if isinstance(given, str):
            words = iter(split_flags(given))
            return dict(self.read_flag(word, words) for word in words)
        if given is not None and not isinstance(given, Mapping):
            raise CompileError(f"options must be a dict or a string of flags, not {type(given).__name__}")
        return {name: self._option(name).checked(value) for name, value in (given or {}).items()}

    def stem(self, word: str) -> str | None:
        """What follows this target's prefix in a flag, or None if the word does not have that prefix."""
        flag = word.partition("=")[0]
        starts = (f"--{self._prefix}-", f"--no-{self._prefix}-")
        return next((flag.removeprefix(start) for start in starts if flag.startswith(start)), None)

    def resembles_a_flag(self, word: str) -> bool:
        stems = [name.replace("_", "-") for name in (*self._options, *self._refused)]
        return closest(self.stem(word), stems, cutoff=0.75) is not None

    def read_flag(self, word: str, following: Iterator[str]) -> tuple[str, Any]:
        """An option's name and value. The value may be taken from the `following` words."""
        flag, has_value, text = word.partition("=")
        self._check_not_refused((self.stem(word) or "").replace("-", "_"), flag)
        flags = {option.flag(self._prefix): option for option in self._options.values()}
        negations = {f"--no-{flag[2:]}": option for flag, option in flags.items() if option.type is bool}
        if word in negations:
            return negations[word].name, False
        if flag not in flags:
            raise CompileError(f"this target has no flag {word!r}", hint=nearest(flag, [*flags, *negations], "flags"))
        option = flags[flag]
        if option.type is bool and not has_value:
            return option.name, True
        if not has_value:
            text = next(following, "")
        if not text or text.startswith("--"):
            raise CompileError(f"the flag {flag} needs a value", hint=f"give {option.values}")
        return option.name, option.checked(option.from_text(text))

    def _option(self, name: str) -> Option:
        if name not in self._options:
            self._check_not_refused(str(name).replace("-", "_"), repr(name))
            raise CompileError(f"this target has no option {name!r}", hint=nearest(name, self._options, "options"))
        return self._options[name]

    def _check_not_refused(self, name: str, spelling: str) -> None:
        if name in self._refused:
            raise CompileError(f"{spelling} has no meaning here. {self._refused[name].reason}", hint="leave it out")
