"""A GPU as a program sees it through torch, made of the CPU. torch's own code, and ours, still see the truth."""
