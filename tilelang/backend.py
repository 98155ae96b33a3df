"""What the author of a backend imports. docs/targets.md says how the names fit together."""

from .errors import CompileError
from .ir import nodes, tile
from .ir.interpreter import interpret
from .report import Report
from .targets.backend import Arguments, Backend, Executable
from .targets.cost_model import CostModel
from .targets.description import query
from .targets.entries import override
from .targets.options import Option
from .transform.pipeline import TO_TILE_IR

__all__ = [
    "TO_TILE_IR",
    "Arguments",
    "Backend",
    "CompileError",
    "CostModel",
    "Executable",
    "Option",
    "Report",
    "interpret",
    "nodes",
    "override",
    "query",
    "tile",
]
