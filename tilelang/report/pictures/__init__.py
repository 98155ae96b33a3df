"""Draws a report: a Perfetto trace, the buffer flow graph, and one HTML page that needs no other file."""
