"""From layers to programs: one function for each kind of launch, scheduled by TVM and lowered to instructions."""
