"""Target descriptions and compiler options. Both travel as attributes of the module being compiled."""
