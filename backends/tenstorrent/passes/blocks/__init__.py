"""Second stage: blocks of the size that suits the chip, in place of those that the author chose for a GPU."""
