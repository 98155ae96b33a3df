"""The report of a call."""
