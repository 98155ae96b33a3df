"""What the passes may rely on: the values that an integer can take, and what two statements have in common."""
