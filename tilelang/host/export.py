"""An export's files, in a folder or in an archive."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ..files import replace_files, write_file

MANIFEST = ".tilelang-export"


def write_export(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Replaces the earlier export in `folder`, if there is one. No other file, nor an edited one, is lost."""
    replace_files(folder / MANIFEST, files)


def write_archive(path: Path, files: Mapping[Path, bytes]) -> None:
    """An export's files as a ZIP archive."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, contents in files.items():
            zipped.writestr(name.as_posix(), contents)
    write_file(path, data.getvalue(), lambda existing: _names(existing) == _names(data.getvalue()))


def _names(archive: bytes) -> list[str]:
    try:
        return zipfile.ZipFile(io.BytesIO(archive)).namelist()
    except zipfile.BadZipFile:
        return []
