"""The compiler's IR: TVM spellings, the op table, a verifier for each level, and the interpreter."""
