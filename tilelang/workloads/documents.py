"""Reads and writes JSON that people edit. Every complaint names the file, the field and the cause."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ..errors import CompileError
from ..files import write_whole
from ..targets.files import VERSION_KEY, parse_json
from ..targets.options import nearest


@dataclass(frozen=True)
class Field:
    """A value in a document, and the way to it."""

    value: Any
    file: str
    path: str = ""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Field":
        try:
            return Field(parse_json(Path(path).read_bytes()), str(path))
        except OSError as error:
            cause = f"cannot be read: {error.strerror}"
        except UnicodeDecodeError as error:
            cause = f"byte {error.start} is not UTF-8; save the file in that encoding"
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}, column {error.colno}: this is not JSON: {error.msg}"
        except (CompileError, ValueError) as error:
            cause = str(error)
        raise CompileError(f"{path}: {cause}")

    def fail(self, cause: str, hint: str | None = None) -> NoReturn:
        raise CompileError(": ".join(filter(None, (self.file, self.path, cause))), hint=hint)

    def _mismatch(self, wanted: str) -> NoReturn:
        try:
            shown = json.dumps(self.value, default=repr, ensure_ascii=False)[:60]
        except (RecursionError, TypeError, ValueError):
            shown = f"this {type(self.value).__name__}"
        self.fail(f"must be {wanted}, not {shown}")

    def __getitem__(self, key: str) -> "Field":
        return self.get(key, None)

    def get(self, key: str, default: Any) -> "Field":
        return Field(self.value.get(key, default), self.file, f"{self.path}.{key}" if self.path else key)

    def entries(self) -> dict[str, "Field"]:
        if not isinstance(self.value, Mapping) or not all(isinstance(key, str) for key in self.value):
            self._mismatch("an object")
        return {key: self[key] for key in self.value}

    def record(self, required: Iterable[str], optional: Iterable[str] = ()) -> "Field":
        """Checks that this is an object with just those keys."""
        known = [*required, *optional]
        for key, entry in self.entries().items():
            if key not in known:
                entry.fail("there is no such key", nearest(key, known, "keys"))
        for key in required:
            if key not in self.value:
                self[key].fail("this key is missing")
        return self

    def versioned(self, newest: int) -> "Field":
        """A document without a version is of the first."""
        self.entries()
        if (version := self.get(VERSION_KEY, 1).integer(1)) > newest:
            self[VERSION_KEY].fail(f"{version} is newer than this release reads, {newest}; upgrade tilelang")
        return self

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list | tuple):
            self._mismatch("a list")
        return [Field(item, self.file, f"{self.path}[{number}]") for number, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str):
            self._mismatch("a string")
        return self.value

    def choice(self, choices: Sequence[str]) -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            self._mismatch(" or ".join(map(json.dumps, choices)))
        return self.value

    def integer(self, least: int, most: int = 2**31 - 1) -> int:
        if type(self.value) is not int:
            self._mismatch("an integer")
        if not least <= self.value <= most:
            self._mismatch(f"at least {least}" if self.value < least else f"at most {most}")
        return self.value


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Replaces a document that the user asked us to update. `files.write_file` is for all others."""
    write_whole(Path(path), text.encode())
