"""Runs a planned graph, and reports what it costs."""
