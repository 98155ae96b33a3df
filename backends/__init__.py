"""The accelerators that come with the compiler. Each registers itself through an entry point."""
