"""Finds what blocks have in common, and chooses the cores that they run on so that it is read once."""
