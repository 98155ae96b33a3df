"""The `data_layout` entries of a description, and LLVM's string for the same facts. Every figure is in bits.

An entry is keyed by a type (`int64`, `float32`, `vector128`, `pointer`, `pointer270`, `aggregate`), or by a name
from `_NAMED`. A type's entry has its `abi` and `preferred` alignments; a pointer's also its `size` and `index` width.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import tvm

from ..errors import CompileError
from .entries import Entries, checked, find, leaves, refusal
from .options import nearest

KEY = "data_layout"
INDEX = "index"

_TYPE = re.compile(r"(int|float|vector)[1-9]\d*|pointer([1-9]\d*)?|aggregate")
_TYPE_LETTERS = {"i": "int", "f": "float", "v": "vector", "p": "pointer", "a": "aggregate"}
_NUMBER_LETTERS = {
    "S": "stack_alignment",
    "P": "program_memory_space",
    "A": "alloca_memory_space",
    "G": "global_memory_space",
}
_LIST_LETTERS = {"ni:": "non_integral_memory_spaces", "n": "legal_int_widths"}
_ENDIANNESS = {"e": "little", "E": "big"}


def _is_count(value: Any, least: int = 1) -> bool:
    return type(value) is int and value >= least


def _is_alignment(value: Any) -> bool:
    return _is_count(value, 8) and value & (value - 1) == 0


def _is_function_alignment(value: Any) -> bool:
    is_whole = isinstance(value, Mapping) and set(value) == {"abi", "function_dependent"}
    return is_whole and _is_alignment(value["abi"]) and isinstance(value["function_dependent"], bool)


def _are_counts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_count, value))


_ALIGNMENT = "a power of two, in bits, of at least 8"
_SPACE = (lambda value: _is_count(value, 0) or (isinstance(value, str) and bool(value)), "a number or a name")
_NAMED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "endianness": (lambda value: value in _ENDIANNESS.values(), '"little" or "big"'),
    INDEX: (lambda value: type(value) is int and value in (8, 16, 32, 64), "8, 16, 32 or 64"),
    "mangling_mode": (lambda value: value in tuple("elmoxwa"), "one of LLVM's letters e, l, m, o, x, w and a"),
    "stack_alignment": (lambda value: _is_alignment(value) or (type(value) is int and not value), _ALIGNMENT),
    "function_pointer_alignment": (_is_function_alignment, "a map of an `abi` alignment and `function_dependent`"),
    **dict.fromkeys(_LIST_LETTERS.values(), (_are_counts, "a list of positive integers")),
    **{f"{use}_memory_space": _SPACE for use in ("default", "program", "alloca", "global")},
}


def read(given: Any) -> dict[str, Any]:
    """Verified entries, from a map of them or from LLVM's string."""
    if isinstance(given, str):
        return from_llvm(given)
    if not isinstance(given, Mapping):
        raise refusal((KEY,), f"must be a map, or an LLVM data-layout string, not {given!r}")
    layout = checked(given, (KEY,))
    for key, value in layout.items():
        if key in _NAMED:
            is_valid, form = _NAMED[key]
            if not is_valid(value):
                raise refusal((KEY, key), f"must be {form}, not {value!r}")
        elif _TYPE.fullmatch(key):
            layout[key] = _type_entry(key, value)
        else:
            types = ("int32", "float32", "vector128", "pointer", "aggregate")
            hint = nearest(key, (*_NAMED, *types), "keys")
            raise refusal((KEY, key), "this is neither a known name nor a type that has a layout", hint)
    return dict(layout)


def _type_entry(key: str, given: Any) -> dict[str, int]:
    path, is_pointer = (KEY, key), key.startswith("pointer")
    fields = ("size", "abi", "preferred", INDEX) if is_pointer else ("abi", "preferred")
    needed = fields[:2] if is_pointer else fields[:1]
    if not isinstance(given, Mapping) or not set(needed) <= set(given) <= set(fields):
        optional = " and ".join(fields[len(needed) :])
        raise refusal(path, f"must be a map with {' and '.join(needed)}, and perhaps {optional}, not {given!r}")
    for field, value in given.items():
        is_width = field in ("size", INDEX)
        is_natural = key == "aggregate" and type(value) is int and value == 0
        if not (_is_count(value) if is_width else _is_alignment(value) or is_natural):
            raise refusal((*path, field), f"must be {'a positive integer' if is_width else _ALIGNMENT}, not {value!r}")
    defaults = {"preferred": given["abi"], INDEX: given.get("size")}
    entry = {field: given.get(field, defaults.get(field)) for field in fields}
    if entry["preferred"] < entry["abi"]:
        raise refusal((*path, "preferred"), f"{entry['preferred']} is less than the abi alignment, {entry['abi']}")
    if is_pointer and entry[INDEX] > entry["size"]:
        raise refusal((*path, INDEX), f"{entry[INDEX]} is wider than the pointer, {entry['size']}")
    return entry


def check_agreement(outer: Entries, inner: Entries, where: str) -> None:
    """One machine has one layout: `inner` may add entries, and choose its index width and preferred alignments."""
    for path, value in leaves(inner):
        before = find(outer, path)
        if before not in (None, value) and path != (INDEX,) and path[-1] != "preferred":
            raise refusal((KEY, *path), f"{value!r} contradicts {where}, which has {before!r}")


def alignment_of(layout: Entries, dtype: str, kind: str = "abi") -> int:
    """In bits. As in LLVM, an integer with no entry takes the next wider one's, and other types their own size."""
    bits = 1 << (max(size_of(dtype), 8) - 1).bit_length()
    family = "float" if "float" in dtype else "int"
    defaults = {f"int{width}": min(width, 32) for width in (8, 16, 32, 64)}
    stated = defaults | {key: entry[kind] for key, entry in layout.items() if re.fullmatch(rf"{family}\d+", key)}
    if family == "float":
        return int(stated.get(f"float{size_of(dtype)}", bits))
    widths = sorted(int(key.removeprefix("int")) for key in stated)
    return int(stated[f"int{next((width for width in widths if width >= size_of(dtype)), widths[-1])}"])


def size_of(dtype: str) -> int:
    """In bits."""
    return int(tvm.DataType(dtype).bits)


def from_llvm(text: str) -> dict[str, Any]:
    """The entries that an LLVM data-layout string states. `index` is that of the default pointer."""
    layout: dict[str, Any] = {}
    for part in text.split("-") if text else ():
        key, value = _read_part(part)
        if key in layout:
            raise refusal((KEY, key), f"{text!r} gives this twice")
        layout[key] = value
    layout = read(layout)
    return read({**layout, INDEX: layout.get("pointer", {}).get(INDEX, 64)})


def _read_part(part: str) -> tuple[str, Any]:
    numbers = [int(number) for number in re.findall(r"[0-9]+", part)]
    if part in _ENDIANNESS:
        return "endianness", _ENDIANNESS[part]
    if re.fullmatch(r"m:.", part):
        return "mangling_mode", part[-1]
    if re.fullmatch(r"[SPAG][0-9]+", part):
        return _NUMBER_LETTERS[part[0]], numbers[0]
    if re.fullmatch(r"F[in][0-9]+", part):
        return "function_pointer_alignment", {"abi": numbers[0], "function_dependent": part[1] == "n"}
    if match := re.fullmatch(r"(ni:|n)[0-9]+(:[0-9]+)*", part):
        return _LIST_LETTERS[match[1]], numbers
    if match := re.fullmatch(r"([ifv][0-9]+|a0?)(:[0-9]+){1,2}|(p[0-9]*)(:[0-9]+){2,4}", part):
        head, *figures = part.split(":")
        fields = ("size", "abi", "preferred", INDEX) if match[3] else ("abi", "preferred")
        return _TYPE_LETTERS[head[0]] + head[1:].lstrip("0"), dict(zip(fields, map(int, figures), strict=False))
    raise refusal((KEY,), f"cannot read {part!r} as part of an LLVM data-layout string")


def to_llvm(layout: Entries) -> str:
    """LLVM's string for `layout`. It has no words for the default memory space, nor for one that has a name."""
    layout = read(layout)
    pointer = layout.get("pointer", {"size": 64, "abi": 64, "preferred": 64, INDEX: 64})
    if layout.get(INDEX, pointer[INDEX]) != pointer[INDEX]:
        layout = read({**layout, "pointer": {**pointer, INDEX: layout[INDEX]}})
    return "-".join(sorted(_parts(layout), key=_llvm_order))


def _llvm_order(part: str) -> tuple[int, int]:
    letter = "N" if part.startswith("ni") else part[0]
    number = re.match(r"\d*", part[1:])
    return "eEmPpifvaFnSAGN".index(letter) if letter != "F" else 100, int(number[0] or 0) if number else 0


def _parts(layout: Entries) -> Iterator[str]:
    letters = {name: letter for table in (_NUMBER_LETTERS, _LIST_LETTERS) for letter, name in table.items()}
    for key, value in layout.items():
        if key == "endianness":
            yield "e" if value == "little" else "E"
        elif key == "mangling_mode":
            yield f"m:{value}"
        elif key == "function_pointer_alignment":
            yield f"F{'n' if value['function_dependent'] else 'i'}{value['abi']}"
        elif key in letters and not isinstance(value, str):
            yield letters[key] + ":".join(map(str, value if isinstance(value, list) else [value]))
        elif _TYPE.fullmatch(key):
            figures = dict(value)
            if figures.get(INDEX) == figures.get("size"):
                figures.pop(INDEX, None)
                if figures["preferred"] == figures["abi"]:
                    del figures["preferred"]
            yield ":".join([key[0] + re.sub(r"\D", "", key), *map(str, figures.values())])


def of_llvm_target(target: tvm.target.Target) -> dict[str, Any]:
    """The layout that LLVM itself gives a target."""
    return from_llvm(_llvm_string(str(target)))


@cache
def _llvm_string(target: str) -> str:
    code = tvm.get_global_func("codegen.LLVMModuleCreate")(target, "layout").inspect_source("ll")
    match = re.search(r'^target datalayout = "(.*)"$', code, re.MULTILINE)
    if match is None:
        raise CompileError(f"LLVM gives no data layout for {target}")
    return match[1]
