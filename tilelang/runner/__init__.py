"""What `tilelang run` does: it starts Python on a program, and changes what that program finds as it imports.

`launch` and `site/` know nothing of CUDA. `activate` lists what is mapped.
"""
