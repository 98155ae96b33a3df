"""The "cpu" target: kernel IR as plain loops, compiled by TVM's LLVM for this machine."""
