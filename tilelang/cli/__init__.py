"""The `tilelang` command."""
