"""The places that options come from, and which of them wins."""

import itertools
import os
import sys
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import CompileError
from ..targets.backend import Backend
from ..targets.options import Given, Option, OptionReader, split_flags
from ..targets.resolve import installed_backends

VARIABLE = "TILELANG_COMPILER_OPTIONS"


def given_options(backend: Backend, *sources: Given) -> dict[str, Any]:
    """The options that a program itself sets. A later source wins."""
    reader = _reader(backend)
    return {name: value for source in sources for name, value in reader.read(source).items()}


def effective_options(backend: Backend, *sources: Given) -> dict[str, Any]:
    """Every option's value: from the defaults, `sources`, the environment and the command line, the last winning."""
    answer_help()
    return (
        _reader(backend).defaults()
        | given_options(backend, *sources)
        | _from_environment(backend)
        | _from_command_line(backend)
    )


def outside_state() -> tuple[str, ...]:
    """All that `effective_options` reads besides its arguments."""
    return os.environ.get(VARIABLE, ""), *_command_line()


def refuse_keywords(function: str, keywords: Mapping[str, Any]) -> None:
    """Other compilers take some settings as keywords of their decorator, so this says what became of each."""
    for name, value in keywords.items():
        advice = ""
        for backend in installed_backends():
            if any(option.name == name for option in backend.options):
                advice = f". Write options={{{name!r}: {value!r}}}"
            advice = next((f". {each.reason}" for each in backend.refused_options if each.name == name), advice)
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{advice}")


def _reader(backend: Backend) -> OptionReader:
    return OptionReader(backend.options, backend.flag_prefix, backend.refused_options)


def _from_environment(backend: Backend) -> dict[str, Any]:
    """The variable serves every target. Another target's flags are checked, and then left for it."""
    values = {}
    try:
        words = iter(split_flags(os.environ.get(VARIABLE, "")))
        for word in words:
            candidates = itertools.chain([backend], installed_backends())
            owner = next((each for each in candidates if _reader(each).stem(word) is not None), backend)
            name, value = _reader(owner).read_flag(word, words)
            if owner is backend:
                values[name] = value
    except CompileError as error:
        raise CompileError(f"{VARIABLE}: {error}") from None
    return values


def _command_line() -> list[str]:
    return list(itertools.takewhile(lambda word: word != "--", map(str, getattr(sys, "argv", [])[1:])))


def _from_command_line(backend: Backend) -> dict[str, Any]:
    """Most words here are the program's own, and so may be one that happens to have the target's prefix."""
    reader, values = _reader(backend), {}
    words = iter(_command_line())
    for word in words:
        if reader.stem(word) is None:
            continue
        if not reader.resembles_a_flag(word):
            message = f"{word} is not an option of the {backend.kind} target, so it is left to the program"
            warnings.warn(f"{message}; --{backend.flag_prefix}-help lists the options", stacklevel=1)
            continue
        try:
            name, value = reader.read_flag(word, words)
        except CompileError as error:
            raise CompileError(f"on the command line: {error}") from None
        values[name] = value
    return values


def answer_help() -> None:
    """If a flag such as `--ttl-help` was given, lists that target's options and ends the program."""
    words = [*os.environ.get(VARIABLE, "").split(), *_command_line()]
    if not any(word.endswith("-help") and word != "--help" for word in words):
        return
    if asked := [backend for backend in installed_backends() if f"--{backend.flag_prefix}-help" in words]:
        print(listing(asked))
        raise SystemExit(0)


def flags_of(option: Option, prefix: str) -> list[str]:
    flag = option.flag(prefix)
    if option.type is bool:
        return [flag, f"--no-{flag[2:]}"]
    return [f"{flag} {'N' if option.type is int else 'VALUE'}"]


def default_of(option: Option) -> str:
    return "automatic" if option.default is None else repr(option.default)


def listing(backends: Iterable[Backend]) -> str:
    lines = []
    for backend in backends:
        prefix = backend.flag_prefix
        lines.append(f"Options of {backend.kind}:" if backend.options else f"{backend.kind} has no options")
        for option in backend.options:
            lines.append(f"  {', '.join(flags_of(option, prefix))}")
            lines.append(_indented(f"{option.name}: {option.values} (default {default_of(option)}). {option.help}"))
        if backend.refused_options:
            lines.append("Refused:")
        for each in backend.refused_options:
            lines += [f"  {each.flag(prefix) if each.is_flag else each.name}", _indented(each.reason)]
    return "\n".join(lines)


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6, break_on_hyphens=False)
