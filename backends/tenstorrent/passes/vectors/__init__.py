"""Expressions over whole tiles, and how the expression of a map becomes one."""
