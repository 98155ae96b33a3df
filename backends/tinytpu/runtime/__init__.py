"""Runs, reports on and exports a compiled kernel."""
