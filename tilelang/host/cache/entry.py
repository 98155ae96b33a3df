"""A compiled kernel as bytes: a line with the SHA-256 of the rest, a line of JSON, and the files that it lists."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Entry:
    lowered: bytes  # the lowered module, as TVM's JSON
    saved: Mapping[str, bytes] | None  # what `Executable.save` gave
    warnings: Sequence[str]


def encode(key: str, entry: Entry) -> bytes:
    header = {
        "format_version": FORMAT_VERSION,
        "key": key,
        "warnings": list(entry.warnings),
        "saved": None if entry.saved is None else {name: len(data) for name, data in entry.saved.items()},
    }
    body = b"".join([json.dumps(header).encode(), b"\n", *(entry.saved or {}).values(), entry.lowered])
    return _checksum(body) + b"\n" + body


def decode(key: str, data: bytes) -> Entry | None:
    """None unless `data` is whole, and is the entry for `key`. TVM's readers trust their input, so this goes first."""
    checksum, _, body = data.partition(b"\n")
    if checksum != _checksum(body):
        return None
    line, _, rest = body.partition(b"\n")
    header = json.loads(line)
    if (header["format_version"], header["key"]) != (FORMAT_VERSION, key):
        return None
    saved = {}
    for name, size in (header["saved"] or {}).items():
        saved[name], rest = rest[:size], rest[size:]
    return Entry(rest, None if header["saved"] is None else saved, header["warnings"])


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
