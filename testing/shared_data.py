"""Other projects' data files, which are not part of this repository. A test skips if its file is absent."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_path(relative):
    """The path of a file or folder of outside data. Skips the calling test if it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {relative}, which is third-party data and not part of this repository")
    return path
