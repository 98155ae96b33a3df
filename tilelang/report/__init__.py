"""A kernel's report, the profile behind it, and its pictures."""

from .report import Report

__all__ = ["Report"]
