"""Writing a file so that a reader, or an interruption, never meets half of it."""

import uuid
from pathlib import Path

UNFINISHED = ".unfinished"


def write_whole(path: Path, contents: bytes) -> None:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        path.write_bytes(contents)
        return
    aside = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        aside.write_bytes(contents)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
