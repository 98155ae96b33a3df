"""The host API: compiling a kernel for a target, and calling it."""
