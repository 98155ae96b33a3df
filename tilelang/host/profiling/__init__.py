"""Checking and timing a compiled kernel."""
