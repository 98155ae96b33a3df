"""Looks for what running through ttnn needs, where TT-Metal itself looks. Nothing is imported or opened."""

import importlib.util
import os
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np

from tilelang.targets.backend import Finding

from .ir.program import TT_METAL_VERSION

_CARDS = Path("/dev/tenstorrent")
_SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")
_COMPILER = "compiler/bin/riscv-tt-elf-g++"
_INSTALL = f"pip install ttnn=={TT_METAL_VERSION} 'numpy<2', under Python 3.10 or 3.12."


def diagnose() -> Iterator[Finding]:
    spec = importlib.util.find_spec("ttnn")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    yield Finding("built-in simulator", "ok", 'runs Tenstorrent kernels with nothing below (execution_backend="sim")')
    yield from _ttnn(folder)
    yield _sfpi(folder)
    yield _simulator()
    yield _card()


def _ttnn(folder: Path | None) -> Iterator[Finding]:
    if folder is None:
        yield Finding("ttnn", "missing", "not installed", f"To run on a card or on another simulator: {_INSTALL}")
        return
    try:
        version = metadata.version("ttnn")
    except metadata.PackageNotFoundError:
        version = "an unknown version"
    if version.partition("+")[0] == TT_METAL_VERSION:
        yield Finding("ttnn", "ok", f"{version}, which is the version that kernels are emitted for")
    else:
        detail = f"{version}, but kernels are emitted for {TT_METAL_VERSION}"
        yield Finding("ttnn", "wrong", detail, f"Device calls are renamed between releases: {_INSTALL}")
    if not np.__version__.startswith("1."):
        yield Finding("NumPy", "wrong", f"{np.__version__}, but ttnn needs NumPy 1", "pip install 'numpy<2'")


def _sfpi(ttnn_folder: Path | None) -> Finding:
    root = os.environ.get("TT_METAL_RUNTIME_ROOT") or ttnn_folder
    folders = [*([Path(root, "runtime/sfpi")] if root else []), _SYSTEM_SFPI]
    remedy = f"Install Tenstorrent's RISC-V compiler, from github.com/tenstorrent/sfpi, in {_SYSTEM_SFPI}."
    compiler = next((folder / _COMPILER for folder in folders if (folder / _COMPILER).is_file()), None)
    if compiler is None:
        return Finding("SFPI", "missing", f"not in {' or '.join(map(str, folders))}", remedy)
    try:
        answer = subprocess.run([compiler, "--version"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        return Finding("SFPI", "wrong", f"{compiler} does not run: {error}", remedy)
    return Finding("SFPI", "ok", f"{answer.strip().partition(os.linesep)[0]}, in {compiler.parent}")


def _simulator() -> Finding:
    setting = os.environ.get("TT_METAL_SIMULATOR")
    remedy = "To run the real firmware without a card, set TT_METAL_SIMULATOR to a simulator's library or folder."
    if not setting:
        return Finding("TT-Metal simulator", "missing", "TT_METAL_SIMULATOR is not set", remedy)
    if not Path(setting).exists():
        return Finding("TT-Metal simulator", "wrong", f"TT_METAL_SIMULATOR names {setting}, which is not there", remedy)
    return Finding("TT-Metal simulator", "ok", setting)


def _card() -> Finding:
    cards = sorted(_CARDS.glob("[0-9]*"))
    if not cards:
        return Finding(
            "card", "missing", f"nothing in {_CARDS}", "If one is fitted, load Tenstorrent's driver, tt-kmd."
        )
    if closed := [card for card in cards if not os.access(card, os.R_OK | os.W_OK)]:
        return Finding(
            "card", "wrong", f"{closed[0]} is not open to you", "Give this user read and write access to it."
        )
    return Finding("card", "ok", ", ".join(map(str, cards)))
