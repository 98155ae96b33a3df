"""Code generation that belongs to no accelerator."""
